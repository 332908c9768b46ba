#!/bin/bash
# QEMU unplugs each node's card in turn and plugs it in again, under IPoIB traffic.
set -eu

await_peer() {
    until ping -c 1 -W 1 "$PEERS-ib" >/dev/null; do sleep 0.1; done
}

refusal=$(monitor fault spurious-interrupt 0 2>&1) && exit 1
[[ $refusal == *'start it without --no-msix'* ]]

slot=$(realpath "/sys/class/infiniband/$DEVICE/device")
ping -q -i 0.02 -s 8000 "$PEERS-ib" >/dev/null 2>&1 &
for turn in 0 1; do
    await_peer
    barrier
    if ((NODE == turn)); then
        hotplug add && exit 1
        hotplug remove
        [[ ! -e $slot && ! -e /sys/class/net/ib0 && ! -e /sys/class/infiniband/$DEVICE ]]
        hotplug remove && exit 1
        hotplug add
        ib0-up
    fi
    barrier
done
await_peer
pair ibv_rc_pingpong --iters 50 --events >/dev/null
echo "$MODEL is back, with DMA mode $(<"$slot/iommu_group/type")"
! dmesg | grep -E 'WARNING:|Call Trace'
