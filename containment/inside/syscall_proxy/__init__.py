"""The outermost process of a sandbox that has no namespaces. It makes the calls that Landlock cannot judge.

    proxy            a subreaper; ends everything when the supervisor or its one child is gone
      └─ init         under the filters, which hand some calls to the proxy
           └─ command

Each is a Landlock domain within the one above it, so none can debug its parent.

    → {version, rights, writable, granted, links, filter, addresses, program}    ← {child: pid} or {error}
    → {doors: [[address, port]…]}
                                ← {address, port, peer_port, process}, with a connection to one of the doors

`granted` has the folders of granted sockets, by the path that the agent is told. `program` runs in place of
init. The proxy never lets the kernel go on with a call whose memory or descriptors it has looked at: it
makes that call itself, on its own copy of the arguments.
"""


def main(arguments: list[str]) -> int:
    from .start import start

    return start(*map(int, arguments))
