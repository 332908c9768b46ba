#!/bin/bash
# OpenSM takes the subnet over from each node in turn, and the built-in manager takes it back.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

log=/tmp/opensm.log
export OSM_CACHE_DIR=/tmp/opensm OSM_TMP_DIR=/tmp/opensm
mkdir $OSM_CACHE_DIR

# Starts OpenSM with a partition of its own, to give node N the LID $1 + N.
start_opensm() {
    local node
    for ((node = 0; node < NODE_COUNT; node++)); do
        printf '%s 0x%04x 0x%04x\n\n' "$(<"/share/guid$node")" $(($1 + node)) $(($1 + node))
    done >$OSM_CACHE_DIR/guid2lid
    cat >/tmp/partitions <<'END'
Default=0x7fff, ipoib : ALL=full;
Blue=0x21, ipoib : ALL=full;
END
    opensm --log_file $log --erase_log_file --debug 2 --Pconfig /tmp/partitions &
    opensm=$!
    eventually grep -s 'SUBNET UP' $log
}

log_has_no_errors() {
    ! grep -E 'ERR [0-9A-F]{4}' $log
}

stop_opensm() {
    kill "$opensm" && wait "$opensm"
}

is_master() {
    eventually holds "$sysfs/sm_lid" "$(printf %#x "$1")" && eventually prints "sm lid $1 .* SMINFO_MASTER" sminfo
}

check_traffic() {
    check "$1: ping" pings "$peer_ib"
    barrier
    check "$1: rping" rpings
}

# A link that comes back is configured at once, which without the switch's trap would take a sweep.
trap_is_heard() {
    ibportstate -D 0,1 $((peer + 1)) reset && eventually grep -E 'num:128' $log
}

osmtests() {
    cd /tmp && prints 'TEST "Create Inventory" PASS' osmtest -f c &&
        prints 'TEST "All Validations" PASS' osmtest -f a
}

read -ra models <<<"${MODELS:?}"
ibstat --port_list >"/share/guid$NODE"
ip link add link ib0 name ib0.8021 up type ipoib pkey 0x8021
ip address add "10.72.0.$((NODE + 1))/24" dev ib0.8021
check_traffic "before OpenSM"

for ((master = 0; master < NODE_COUNT; master++)); do
    first=$((100 * (master + 1)))
    under="OpenSM on ${models[master]}"
    check "$under: SUBNET UP" on $master start_opensm $first
    check "$under: it is master" is_master $((first + master))
    check "$under: its LID" holds "$sysfs/lid" "$(printf %#x $((first + NODE)))"
    check_traffic "$under"
    check "$under: its partition" pings "10.72.0.$((peer + 1))"
    barrier
    check "$under: mckey" multicasts
    check "$under: no errors" on $master log_has_no_errors
    check "$under: trap" on $master trap_is_heard
    check "$under: the link is back" pings "$peer_ib"
    barrier
    # It is slow, so it runs once, across both cards.
    ((master != 0)) || check "$under: osmtest" on 1 osmtests
    check "$under: it exits" on $master stop_opensm
    check "the built-in manager resumes" is_master 1
    check_traffic "after OpenSM"
    check "OpenSM's partition is gone" eventually holds /sys/class/net/ib0.8021/carrier 0
    barrier
done
conclude
