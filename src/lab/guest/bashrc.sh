# shellcheck shell=bash
# The user's shell on a node.
PS1='\u@\h:\w\$ '
