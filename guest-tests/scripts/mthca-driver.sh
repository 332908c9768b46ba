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

if ((BOOT == 1)); then
    check "reload with INTx" reload msi_x=0
    still_works
    check "interrupts arrive by pin" interrupts_by_pin
    check "reload with commands by doorbell" reload fw_cmd_doorbell=1 debug_level=1
    still_works
    check "commands go by doorbell" posts_commands_by_doorbell
    check "kernel log" log_is_clean
    conclude
    # The driver is still loaded and the port active, so the card must cope by itself.
    reboot
else
    still_works
    check "kernel log after the reboot" log_is_clean
    conclude
    echo "rebooted"
fi
