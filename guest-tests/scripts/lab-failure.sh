#!/bin/bash
# node1 fails while node0 waits for it, and node0 then hangs.
((NODE == 0)) || exit 7
barrier || printf 'barrier failed'
sleep infinity
