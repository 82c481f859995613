# shellcheck shell=bash
# Follows swarm-head.sh where there are own servers. They keep their host names, by which alone a swarm knows a node.

host_of() { awk '{ print ($5 == "" ? $2 : $5) }' "$STATE/admitted/$1"; }

forget() {
  docker node ls --format '{{.Hostname}} {{.ID}}' | awk -v host="$(host_of "$1")" '$1 == host { print $2 }' |
    xargs -r docker node rm --force
}

usable() {
  docker node inspect "$(host_of "$1")" -f '{{.Status.State}} {{len .Description.Resources.GenericResources}}' |
    grep -x "ready $3"
}
