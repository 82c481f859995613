#!/bin/bash
# The head starts the scheduler. Every node then asks it for a place, and waits until the head finds it usable.
# shellcheck source=functions.sh
. /opt/broker/functions.sh
# shellcheck source=scheduler.sh
. /opt/broker/scheduler.sh

if [ "${1-}" = once ]; then
  # shellcheck disable=SC2046 # the facts are words
  ticket=$(on_head admit "$NODE_IP" "$NODE_NAME" "$NODE_GROUP" "$NODE_GPUS" $(facts))
  join_with "$ticket"
  exit
fi

if is_head; then ./head.sh start; fi
# However long: the head may be waiting for its own replacement, and the deadline ends the wait.
until answer=$(on_head state); do sleep 15; done
retry 30 ./join.sh once
retry 90 on_head usable "$NODE_NAME" 2>/dev/null || on_head usable "$NODE_NAME"
sed -n 1p <<<"$answer" >"$STATE/joined"
