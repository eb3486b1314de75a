"""Follows each model call from its request to the end of its reply, and reads the tokens that it used.

message   one JSON object of a reply: the whole of it, or an event of a stream or a WebSocket
outline   a message less its content. A message that is too large to hold is read as one
gap       the reason why a call's counts are missing or too low

Replies are read after they have been passed on, and never changed.
"""
