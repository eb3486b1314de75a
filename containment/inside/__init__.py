"""The programs that run within a sandbox, and the code that the host shares with them.

init     a local sandbox's first process, which starts commands for the supervisor
relay    init for a container or microVM, which the host reaches by one byte stream: the wire

They use the standard library only, and import each other by relative name: inside, this folder is the
top-level package `inside`. Each program has a `main(arguments)` that returns an exit status.
"""
