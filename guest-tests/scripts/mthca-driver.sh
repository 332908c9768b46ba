#!/bin/bash
# Reloads ib_mthca in each of its modes, then reboots. The card's process stays the same.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

reload() {
    rmmod ib_mthca && modprobe ib_mthca "$@" && port_is_active "$DEVICE"
}

# Commands, completion events, asynchronous events and data.
still_works() {
    check_bytes pair --only rc/sizes --only ud/sizes --only cq-events \
        --only srq-limit --only rc/drain
}

interrupts_by_pin() {
    grep mthca /proc/interrupts
    grep -qE '^ *[0-9]+: +[1-9][0-9]* +IO-APIC .*mthca' /proc/interrupts
}

posts_commands_by_doorbell() {
    dmesg | grep 'Mapped doorbell page for posting FW commands'
}

# No kernel code posts a malformed WQE, so the card is told to find IPoIB's next one so.
driver_dumps_cqe() {
    local qpn
    ib0-up || return
    # IPoIB's hardware address has its QP's number.
    qpn=$(cut -d: -f2-4 /sys/class/net/ib0/address | tr -d :)
    monitor fault completion-error local-operation --qp "0x$qpn" || return
    until dmesg | grep -E "CQE contents 00$qpn (0{8} ){3}020{6} 0{8} [0-9a-f]{8} f[ef]0{6}"; do
        ping -c 1 -W 0.2 "node$((1 - NODE))-ib"
        ((SECONDS < 300)) || return
    done
}

if ((BOOT == 1)); then
    check "reload with INTx" reload msi_x=0
    still_works
    check "interrupts arrive by pin" interrupts_by_pin
    check "reload with commands by doorbell" reload fw_cmd_doorbell=1 debug_level=1
    still_works
    check "commands go by doorbell" posts_commands_by_doorbell
    check "kernel log" log_is_clean
    ((NODE == 0)) || check "the driver dumps a failed WQE's completion" driver_dumps_cqe
    conclude
    # The driver is still loaded and the port active, so the card must cope by itself.
    reboot
else
    still_works
    check "kernel log after the reboot" log_is_clean
    conclude
    echo "rebooted"
fi
