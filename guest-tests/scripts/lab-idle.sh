#!/bin/bash
# Says whom it can reach, once the test has made /share/go, and then waits to be stopped.
echo up
until [[ -e /share/go ]]; do sleep 0.1; done
for address in 10.0.0.1 10.0.0.2; do
    ping -c 1 -W 2 "$address" >/dev/null && echo "reached $address"
done
echo "idle among $(ibhosts | wc -l) cards"
sleep infinity
