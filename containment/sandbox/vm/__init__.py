"""The microVM backend: QEMU, with a kernel of its own and no network device.

guest    the machine that QEMU runs; its first process is `inside.vm_init`, a relay
jail     the bubblewrap sandbox that QEMU runs in, which holds the plan's mounts and nothing else
share    a folder of the jail that QEMU serves to the guest over 9p

The guest is trusted with nothing: the jail already enforces what is read-only, absent or limited.
"""
