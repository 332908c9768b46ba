#!/bin/bash
# Fails each firmware command of ib_mthca's probe in turn. The nodes share the work.
# An oops fails the lab by itself.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

commands() {
    monitor counters | awk '$1 == "commands" { print $2 }'
}

# The driver may give up or carry on. Either way the fault must strike, and the module must unload.
probe_with_failure() {
    monitor fault command-fail --nth "$1" && modprobe ib_mthca || return
    [[ $(monitor fault list) == none ]] || return
    [[ -e /sys/class/infiniband/mthca0 ]] && carried_on+=" $1"
    rmmod ib_mthca
}

# With the cable out, no manager adds commands of its own.
check "pull the cable" monitor fault link-down
check "a clean probe" modprobe ib_mthca
total=$(commands)
check "unload" rmmod ib_mthca
carried_on=
for ((nth = NODE + 1; nth <= total; nth += NODE_COUNT)); do
    check "command $nth of $total fails" probe_with_failure $nth
done
echo "the driver carried on after commands$carried_on"
check "plug the cable in" monitor fault link-up
check "a clean probe again" modprobe ib_mthca
check "the port comes up" port_is_active mthca0
monitor violations | grep -v after
conclude
