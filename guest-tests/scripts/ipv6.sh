#!/bin/bash
# An mthca card and Soft-RoCE, whose wire addresses are IPv6.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

no_address_is_tentative() {
    ! ip -6 address show tentative | grep .
}

check "every address is usable at once" no_address_is_tentative
check "the GID is an IPv6 address" \
    grep ^fd00: "/sys/class/infiniband/$DEVICE/ports/1/gids/$GID_INDEX"
check "rping to node1" rping_to 1 6
check "rping to node0" rping_to 0 6
check_bytes pair --only both-ways --only atomics
check "kernel log" log_is_clean
conclude
