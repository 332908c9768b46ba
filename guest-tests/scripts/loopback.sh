#!/bin/bash
# Shows that a card works, between two queue pairs of its port.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

check_bytes loopback --only rc/sizes --only cq-events
check "kernel log" log_is_clean
conclude
