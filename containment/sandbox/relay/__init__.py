"""The host's side of `inside.relay`: a sandbox that is reached by one byte stream, whatever carries it.

wire     that byte stream
stream   one connection, pipe or terminal on the wire, with flow control of its own
"""
