# shellcheck shell=bash
# Docker Swarm on the first node.

start() {
  leave
  # Its own pool, 10.0.0.0/8, would overlap the nodes' network. What it prints is the join token.
  # A node that is busy training would miss the usual heartbeat, and lose its tasks.
  docker swarm init --advertise-addr "$NODE_IP" --listen-addr "$NODE_IP" --default-addr-pool "$POD_CIDR" \
    --dispatcher-heartbeat 30s >/dev/null
}

forget() { docker node ls --format '{{.Hostname}} {{.ID}}' | sed -n "s/^$1 //p" | xargs -r docker node rm --force; }

admit() {
  if [ "$2" = "$NODE_NAME" ]; then return; fi
  forget "$2" >&2
  docker swarm join-token -q worker
}

usable() {
  docker node inspect "$1" -f '{{.Status.State}} {{len .Description.Resources.GenericResources}}' | grep -x "ready $3"
}
