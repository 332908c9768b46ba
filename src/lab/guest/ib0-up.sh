#!/bin/bash
# `ib0-up`: gives ib0 this node's addresses and brings it up, as is needed after each probe.
# shellcheck source=/dev/null
source /run/lab/settings
modprobe ib_ipoib || exit
for ((tries = 0; tries < 600; tries++)); do
    [[ -e /sys/class/net/ib0 ]] && break
    sleep 0.1
done
exec ip -batch - <<END
address replace ${rdma_address:?} dev ib0
address replace ${rdma_address6:?} dev ib0
link set ib0 up
END
