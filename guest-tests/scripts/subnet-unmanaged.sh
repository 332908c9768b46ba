#!/bin/bash
# Two nodes under `--sm none`: OpenSM brings the subnet up from nothing, and sees it through the
# death of the switch.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

sleep 1
check "the port stays in INIT" holds "$sysfs/state" '2: INIT'
check "directed routes work" prints 'Initialize/ +LinkUp' iblinkinfo
barrier
check "OpenSM starts" on 0 env OSM_CACHE_DIR=/tmp opensm --daemon --log_file /tmp/opensm.log
check "the port comes ACTIVE" eventually holds "$sysfs/state" '4: ACTIVE'
check "ping" pings "$peer_ib"
check_healing
conclude_attached
