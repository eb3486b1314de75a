"""The confined helper: the only reader and writer of what an agent can write.

It never sees the store and never reads the agent's git settings. The host trusts nothing that it says.
"""


def main(arguments: list[str]) -> int:
    from .server import serve  # not at the top: the host imports this package, and never serves

    return serve()
