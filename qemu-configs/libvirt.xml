<!--
  A libvirt domain with the card of the unit softhca@vm1. Set the disk and the socket's path, then:

      virsh -c qemu:///session define libvirt.xml
      virsh -c qemu:///session start vm1

  Only the socket's owner can open it, so QEMU must run as the same user as the card.
-->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>vm1</name>
  <memory unit='GiB'>2</memory>
  <vcpu>2</vcpu>
  <!-- The card does DMA by mapping the guest's RAM, which must therefore be shared. -->
  <memoryBacking>
    <source type='memfd'/>
    <access mode='shared'/>
  </memoryBacking>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <cpu mode='maximum'/>
  <devices>
    <!-- QEMU 10.1 or later. -->
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/path/to/vm1.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <console type='pty'/>
  </devices>
  <!--
    libvirt has no element for a vfio-user device, and does not know of these two. So the root port,
    which ib_qib needs, takes a slot and a chassis far above those that libvirt hands out.
  -->
  <qemu:commandline>
    <qemu:arg value='-device'/>
    <qemu:arg value='{"driver":"pcie-root-port","id":"hca-port","bus":"pcie.0","addr":"0x18","chassis":200}'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='{"driver":"vfio-user-pci","id":"hca","bus":"hca-port","socket":{"type":"unix","path":"/run/user/1000/softhca/vm1/card"}}'/>
  </qemu:commandline>
</domain>
