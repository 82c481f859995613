#!/bin/bash
# Shares a folder of the first node with the others, over NFS.
# shellcheck source=functions.sh
. /opt/broker/functions.sh
# shellcheck source=/dev/null
. extras/settings

if is_head; then
  apt_install nfs-kernel-server
  install -d -m 1777 "$SHARED_PATH"
  # A pod may mount the share as root, and must not be able to leave a program there that makes its user root.
  grep -q "^$SHARED_PATH " /etc/fstab || echo "$SHARED_PATH $SHARED_PATH none bind,nosuid,nodev 0 0" >>/etc/fstab
  findmnt --mountpoint "$SHARED_PATH" --options nosuid || mount --bind -o nosuid,nodev "$SHARED_PATH" "$SHARED_PATH"
  # Only the cluster's nodes are let in, and root on one of them is root on all.
  put /etc/exports.d/broker.exports "$SHARED_PATH $EXPORTS"
  systemctl enable --now nfs-server
  exportfs -ra
  exit
fi

apt_install nfs-common
# What a head that was since replaced had shared.
if grep -q " $SHARED_PATH nfs" /proc/mounts; then umount --lazy --force --no-canonicalize "$SHARED_PATH"; fi
mkdir -p "$SHARED_PATH"
# While nothing is mounted there, a write must fail, and not land on this node's own disk.
chattr +i "$SHARED_PATH" || true
# Not in fstab: every daemon-reload looks at what is named there, and would hang once the head is lost.
unit=$(systemd-escape --path --suffix=mount "$SHARED_PATH")
put "/etc/systemd/system/$unit" '[Mount]' "What=$HEAD_IP:$SHARED_PATH" "Where=$SHARED_PATH" Type=nfs4 \
  Options=hard,nosuid,nodev,nofail,retry=10000 TimeoutSec=0 '[Install]' WantedBy=remote-fs.target
systemctl enable --no-reload "$unit"
retry 120 mount -t nfs4 -o hard,nosuid,nodev,retry=0 "$HEAD_IP:$SHARED_PATH" "$SHARED_PATH"
