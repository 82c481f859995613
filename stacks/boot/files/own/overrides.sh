# shellcheck shell=bash
# Follows functions.sh on a server of the user's own, whose settings for apt, pip and ssh stay as they are.
export APT_CONFIG=/etc/broker/apt.conf NEEDRESTART_SUSPEND=1
[ -z "$PIP_MIRROR" ] || export PIP_INDEX_URL=$PIP_MIRROR PIP_TRUSTED_HOST=$PIP_PLAIN_HOST

# The head has a host key and a port of its own, which go with its name.
ask_head() {
  ssh -n -F /etc/ssh/ssh_config.d/broker.conf -i /etc/broker/peer_key -o "HostName=$HEAD_IP" -o BatchMode=yes \
    -o ConnectTimeout=10 -o ServerAliveInterval=30 "$LOGIN_USER@${NAMES[0]}" sudo -n /opt/broker/head.sh "$@"
}

# An old server often has a source that no longer answers. If one that is needed does not, the install says so.
apt_update() { retry 3 apt-get update -q || true; }

spare_containers() {
  local running
  command systemctl is-active --quiet docker || return 0
  running=$(docker ps --format '{{.Names}}') || die "Docker must restart, and does not say what it runs."
  [ -z "$running" ] || die "Docker must restart, which would stop ${running//$'\n'/, }. Stop them, and run up again."
}

# A step may run days after the inspection, so each restart is checked when it comes, in rented nodes' scripts too.
systemctl() {
  case $* in "restart docker" | "restart containerd") spare_containers ;; esac
  command systemctl "$@"
}
