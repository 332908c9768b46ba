#!/bin/bash
# Two nodes whose cards are on different hosts, joined by a link with an MTU of 1500.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

check "the port's MTU fits the link" prints 'active_mtu:\s+1024' ibv_devinfo
check "IPoIB's MTU fits the link" eventually holds /sys/class/net/ib0/mtu 1020
check "ping" pings -M 'do' -s 992 "$peer_ib"
check "rping" rpings
check "ib_read_bw" pair ib_read_bw --CPU-freq --size 65536 --iters 32
check_healing
conclude_attached
