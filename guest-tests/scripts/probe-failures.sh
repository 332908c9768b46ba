#!/bin/bash
# Fails each firmware command of ib_mthca's probe in turn. The nodes share the work.
# An oops fails the lab by itself.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

# Lists the commands of a probe. Each leaves two lines in the trace, the first with its modifier.
list_commands() {
    modprobe ib_mthca || return
    total=$(monitor counters | awk '$1 == "commands" { print $2 }')
    rmmod ib_mthca
    monitor trace commands --count $((2 * total)) >/tmp/trace &
    sleep 2
    modprobe ib_mthca && wait $! && rmmod ib_mthca || return
    mapfile -t -O 1 commands < <(grep ' modifier:' /tmp/trace | cut -c24-)
    [[ ${commands[1]} == QUERY_FW* && ${#commands[@]} == "$total" ]]
}

# Linux corrupts its memory if MAP_ICM fails for a page of doorbell records: mthca_alloc_db frees
# the page and keeps the pointer. Those are the single pages mapped after the special QPs are named.
breaks_linux() {
    [[ ${commands[$1]} == 'MAP_ICM '*+1p && ${commands[*]:1:$1} == *CONF_SPECIAL_QP* ]]
}

# The driver may give up or carry on. Either way the fault must strike, and the module must unload.
probe_with_failure() {
    monitor fault command-fail --nth "$1" && modprobe ib_mthca && rmmod ib_mthca &&
        [[ $(monitor fault list) == none ]]
}

# With the cable out, no manager adds commands of its own.
check "pull the cable" monitor fault link-down
check "list the probe's commands" list_commands
for ((nth = NODE + 1; nth <= total; nth += NODE_COUNT)); do
    if breaks_linux $nth; then
        echo "spared command $nth"
    else
        check "command $nth of $total, ${commands[nth]%% *}, fails" probe_with_failure $nth
    fi
done
check "plug the cable in" monitor fault link-up
check "a clean probe" modprobe ib_mthca
check "the port comes up" port_is_active mthca0
conclude
