"""The sandbox's only way to the network: an HTTP proxy, a fake DNS server and a credential broker.

client       a socket from the sandbox. It names its target to the proxy, or dials a fake address from DNS
target       a host and port; the upstream is the stream that leads to it
door         a live grant, as the gateway sees it
hold         a connection or request that waits for the person's answer
route        a method and path that a rule allows on its host
vouched      the person named this very host, so it may have a private address
mirrored     a package registry that a company's DNS may point at a private mirror; it is reached only by TLS
tunnel       bytes relayed unread. Where routes or credentials apply, TLS is terminated instead
exchange     one HTTP request and its response, parsed, checked and encoded again
placeholder  what the sandbox has in place of a secret. The broker swaps it, and the scrubber swaps it back
indirect     a host that a model request asks its provider to contact

`gateway`, `context` and `authority` load before the command starts. They import `client`, `dialer`, `dns`,
`idna` and the key serialiser late, which saves 35 ms of a 320 ms start.
"""
