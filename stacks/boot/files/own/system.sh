#!/bin/bash
# Installs the few programs that later steps rely on. The server's name, clock, sources and upgrades are left alone.
# shellcheck source=functions.sh
. /opt/broker/functions.sh

[ -e "$MEMBERS" ] || for n in "${!NAMES[@]}"; do echo "${ADDRESSES[n]} ${NAMES[n]}"; done | ./members.sh
apt_update
apt_install --no-upgrade ca-certificates curl pciutils python3
