# shellcheck shell=bash
# What every script of a node starts with: the cluster's settings, and shared functions.
set -euo pipefail
# shellcheck source=/dev/null
. /etc/broker/node.env
export DEBIAN_FRONTEND=noninteractive HOME=/root LC_ALL=C.UTF-8
export STATE=/var/lib/broker MEMBERS=/etc/broker/members NEEDS_REBOOT=77
export KUBECONFIG=/etc/kubernetes/admin.conf
umask 022
cd /opt/broker

die() {
  echo "$*" >&2
  exit 1
}

is_head() { [ "$NODE_IP" = "$HEAD_IP" ]; }

# retry TRIES COMMAND...
retry() {
  local tries=$1
  shift
  until "$@"; do
    ((--tries > 0)) || return 1
    sleep 10
  done
}

# put PATH LINE...
put() {
  mkdir -p "${1%/*}"
  printf '%s\n' "${@:2}" >"$1"
}

# The head answers only to the cluster's key, and is believed only for the cluster's host key.
ask_head() {
  ssh -n -i /etc/broker/peer_key -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=30 \
    "$LOGIN_USER@$HEAD_IP" sudo /opt/broker/head.sh "$@"
}

on_head() { if is_head; then ./head.sh "$@"; else ask_head "$@"; fi; }

# The lock timeout does not cover the package lists, so an update is retried instead.
apt_update() { retry 30 apt-get update -q -o APT::Update::Error-Mode=any; }

# dpkg goes first, since a reboot may have cut an install short. If it cannot, apt says why.
try_install() {
  dpkg --configure -a --force-confold || true
  apt-get install -qyf --no-install-recommends -o Dpkg::Options::=--force-confold "$@"
}

apt_install() { retry 4 try_install "$@"; }

# add_repository NAME URL KEY_URL
add_repository() {
  local key=/usr/share/keyrings/broker-$1
  # A second entry for an address, under another key, would stop apt altogether.
  if ! grep -rqs --exclude="broker-$1.list" "^[^#]*$2" /etc/apt/sources.list.d; then
    retry 6 curl -fsSL -m 60 "$3" -o "$key"
    if grep -q 'BEGIN PGP' "$key"; then mv "$key" "$key.asc" && key+=.asc; else mv "$key" "$key.gpg" && key+=.gpg; fi
    put "/etc/apt/sources.list.d/broker-$1.list" "deb [signed-by=$key] $2 /"
  fi
  apt_update
}

# Prints the packaged version of $1 that is upstream's version $2, if there is one.
packaged() { apt-cache madison "$1" | awk -v v="$2-" '!seen && index($3, v) == 1 { print $3; seen = 1 }'; }

driver_version() { nvidia-smi --query-gpu=driver_version --format=csv,noheader -i 0; }

# A switch shows as an NVIDIA bridge device.
has_nvswitch() { [ -n "$(lspci -d 10de::0680)" ]; }

# Adds the keys of a JSON object to Docker's settings, and keeps the image's others.
configure_docker() {
  mkdir -p /etc/docker
  python3 -c 'import json, pathlib, sys
file = pathlib.Path("/etc/docker/daemon.json")
old = json.loads(file.exists() and file.read_text().strip() or "{}")
file.write_text(json.dumps(old | json.loads(sys.argv[1]), indent=2))' "$1"
}
