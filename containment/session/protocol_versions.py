"""The versions of the messages on a session's two sockets, apart from the schemas, which are slow to load."""

CONTROL_VERSION = 1
TERMINAL_VERSION = 1
