#!/bin/bash
# A machine with one card behind an Intel IOMMU. Boot the guest with intel_iommu=on.
#
#     iommu.sh SOCKET [QEMU ARGUMENT...]
source "$(dirname "$0")/common.sh"
# In caching mode the guest announces every new mapping, which QEMU passes on to the card.
platform=(-device 'intel-iommu,caching-mode=on')
boot 1 "$@"
