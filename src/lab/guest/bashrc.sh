# shellcheck shell=bash
# The user's shell on a node.
PS1='\u@\h:\w\$ '
sh /run/lab/resize
infocmp >/dev/null 2>&1 || TERM=xterm-256color
