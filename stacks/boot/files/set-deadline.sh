#!/bin/sh
# set-deadline.sh SECONDS_SINCE_1970: moves this node's power-off timer, and prints the deadline that now holds.
set -eu
moment=$(date -u -d "@$1" '+%Y-%m-%d %H:%M:%S UTC')
# The file goes first: whenever the timer fires, it alone decides whether the node powers off.
draft=$(mktemp -p /etc/broker)
echo "$1" >"$draft"
# Jobs read it, to save their work in time.
chmod 644 "$draft"
mv "$draft" /etc/broker/deadline
sed -i "s/^OnCalendar=.*/OnCalendar=$moment/" /etc/systemd/system/broker-deadline.timer
sync /etc/broker/deadline /etc/broker /etc/systemd/system/broker-deadline.timer
systemctl daemon-reload
systemctl restart broker-deadline.timer
cat /etc/broker/deadline
