#!/bin/bash
# The first process of the guest that finishes an image: runs the scripts of the unpacked packages.
set -e
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true
info=/var/lib/dpkg/info

ln -s mawk /usr/bin/awk
cp /usr/share/base-passwd/passwd.master /etc/passwd
cp /usr/share/base-passwd/group.master /etc/group
# No service starts, now or in a lab: scripts start what they need.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
hostname localhost
echo '127.0.0.1 localhost' >/etc/hosts

# shellcheck disable=SC2016 # These are dpkg's variables.
dpkg-query -W -f '${db:Status-Status} ${binary:Package} ${Architecture}\n' >/run/packages
while read -r status package architecture; do
    if [[ $status == unpacked && -e $info/$package.preinst ]]; then
        DPKG_MAINTSCRIPT_NAME=preinst DPKG_MAINTSCRIPT_PACKAGE=${package%:*} \
            DPKG_MAINTSCRIPT_ARCH=$architecture "$info/$package.preinst" install </dev/null
    fi
done </run/packages
dpkg --configure --pending --force-unsafe-io </dev/null
ldconfig

mount -o remount,ro /
echo 'softhca: configured'
/run/lab/busybox reboot -f
