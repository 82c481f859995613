#!/bin/bash
# As on a rented node, but no line of /etc/hosts is changed other than the cluster's own.
# shellcheck source=functions.sh
. /opt/broker/functions.sh
lines=$(cat)
[ -n "$lines" ] || die "No members were given"
exec 9>/run/broker-members.lock
flock 9
marked="${lines//$'\n'/$' # broker\n'} # broker"
if [ "$marked" != "$(grep '# broker$' /etc/hosts)" ]; then
  theirs=$(sed '/# broker$/d' /etc/hosts)
  put /etc/hosts "$theirs" "$marked"
fi
if [ "$lines" != "$(cat "$MEMBERS" 2>/dev/null)" ]; then
  put "$MEMBERS.new" "$lines"
  mv "$MEMBERS.new" "$MEMBERS"
fi
wc -l <"$MEMBERS"
