"""Makes system calls on behalf of a Landlock sandbox, where Landlock alone cannot judge them.

    syscall proxy     a subreaper; ends everything when the supervisor or its one child is gone
      └─ init         under a seccomp filter that passes some calls to the proxy
           └─ command

Each is a Landlock domain within the one above it, so none can debug its parent. A *caller* is a thread whose
call waits for the proxy, and a *door* is an address and port that the supervisor serves. Once the proxy has
looked at a call's memory or descriptors, it never lets the kernel continue that call: it makes the call
itself, on its own copy of the arguments.

`wall` is a smaller proxy, for a container that has a network. It is a thread of the relay.
"""

from .start import main as main
