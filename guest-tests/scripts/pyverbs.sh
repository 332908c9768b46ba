#!/bin/bash
# rdma-core's pyverbs suite on each node, as Debian ships it.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

cp -r /usr/share/doc/rdma-core/tests /tmp
gunzip /tmp/tests/*.gz
check "the pyverbs suite" python3 /share/pyverbs-suite.py /tmp/tests --dev "$DEVICE"
counts=$(grep '^pyverbs:' $output)
echo "$counts"
# A few tests ask for random features, so the counts vary a little. A dead port skips nearly all.
read -r _ passed _ <<<"$counts"
check "the suite did not skip itself" test "$passed" -ge 50
# Tests provoke invalid requests (event 2) and access errors (3), and destroy the QP at once.
# mthca_free_qp forgets a QP before it tells the card, so an interrupt on its way finds none.
check "kernel log" log_is_clean 'Async event [23] for bogus QP'
conclude
