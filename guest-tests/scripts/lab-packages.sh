#!/bin/bash
# Looks for what only the added packages' maintainer scripts can have made.
set -eu
[[ -z $(dpkg --audit) ]]
echo "user $(id -nu messagebus)"
echo "editor $(readlink -f /usr/bin/editor)"
ldconfig -p | grep -o 'libyaml-0.so.2 '
