#!/bin/bash
# rping, which verifies its data, each way between the two nodes.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

check "rping to node0" rping_to 0
check "rping to node1" rping_to 1
check "kernel log" log_is_clean
conclude
