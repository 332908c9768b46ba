#!/bin/bash
# The first process of a guest that one of qemu-configs boots: sends from its last card to its first.
set -e
trap 'echo "status $?"; /run/lab/busybox poweroff -f' EXIT
ip link set lo up
modprobe --all ib_uverbs ib_mthca

devices=(/sys/class/infiniband/*)
for device in "${devices[@]}"; do
    timeout 60 sh -c "until grep -q ACTIVE $device/ports/1/state; do sleep 0.1; done"
    echo "${device##*/} is active, DMA: $(cat "$device/device/iommu_group/type" 2>/dev/null || echo direct)"
done

timeout 60 ibv_rc_pingpong -d "${devices[0]##*/}" -n 20 &
timeout 60 sh -c 'until ss -Hlt | grep -q .; do sleep 0.1; done'
timeout 60 ibv_rc_pingpong -d "${devices[-1]##*/}" -n 20 127.0.0.1
wait $!
