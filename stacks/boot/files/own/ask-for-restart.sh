#!/bin/bash
# Takes the place of a rented node's restart, which on a server is for its owner to do.
# shellcheck source=functions.sh
. /opt/broker/functions.sh
rm -f "$STATE"/*.rebooted
step=$(cat "$STATE/stage")
echo "This server needs a reboot to load the driver. Reboot it when that suits you, and then run up again."
put "$STATE/stage" "failed $step"
exit 1
