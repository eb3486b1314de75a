"""The host's side of `inside.relay`, for a container or microVM that is reached by one byte stream.

wire     that byte stream
stream   one connection, pipe or terminal on the wire, with flow control of its own
"""
