#!/bin/bash
# What the lab promises a script, on three nodes of which node1 reboots.
set -eu

if ((BOOT == 1)); then
    echo "I am $(hostname), $NODE of $NODE_COUNT, beside $PEERS, in $PWD"
    grep -q ACTIVE "/sys/class/infiniband/$DEVICE/ports/1/state"
    echo "$(nproc) processors, $(grep -o 'favourite=[a-z]*' /proc/cmdline)"
    stat -c '%n is %U:%G %a' /usr/bin/chage
    printf '\033[2J\n' >/dev/stderr
    for peer in $PEERS; do
        for name in "$peer" "$peer-ib" "$peer-ib6"; do
            ping -c 1 -W 10 "$name" >/dev/null
        done
    done
    monitor info | tr -s ' '
    monitor no such command 2>/dev/null && exit 1

    # node2 is late, so a barrier that did not wait would show the others no file.
    ((NODE != 2)) || sleep 1
    echo "$NODE" >"from$NODE"
    barrier
    cat from0 from1 from2 >"seen$NODE"

    if ((NODE == 1)); then
        echo 'the disk' >/root/kept
        reboot
    fi
else
    echo "boot $BOOT kept $(</root/kept)"
fi
pair ibv_rc_pingpong -g "$GID_INDEX" -n 10
printf 'no line feed'
