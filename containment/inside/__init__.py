"""The programs that run within a sandbox.

They use the standard library only, and import each other by relative name: inside, this folder is the
top-level package `inside`. Each has a `main(arguments)` that returns an exit status.
"""
