#!/bin/bash
# Each node in turn has its card removed from the bus and found again, under IPoIB traffic.
set -eu

await_peer() {
    until ping -c 1 -W 1 "$PEERS-ib" >/dev/null; do sleep 0.1; done
}

ping -q -i 0.02 -s 8000 "$PEERS-ib" >/dev/null 2>&1 &
for turn in 0 1; do
    await_peer
    barrier
    if ((NODE == turn)); then
        echo 1 >"/sys/class/infiniband/$DEVICE/device/remove"
        [[ ! -e /sys/class/net/ib0 && ! -e /sys/class/infiniband/$DEVICE ]]
        echo 1 >/sys/bus/pci/rescan
        ib0-up
    fi
    barrier
done
await_peer
echo "$MODEL is back, with DMA mode $(<"/sys/class/infiniband/$DEVICE/device/iommu_group/type")"
! dmesg | grep -E 'WARNING:|Call Trace'
