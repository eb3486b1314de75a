"""Turns the text of a Compose file into a checked description of what would run. The text is hostile.

document  a Compose file as plain data, read within limits
spec      one service, with nothing in it that reaches the host
refusal   a key that cannot be honoured safely, with what to do instead
remark    a difference from Docker Compose that the person should know of

`document` needs yaml, so `selection` and its readers run in a child process, never in a supervisor.
"""
