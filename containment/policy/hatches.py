"""Escape hatches: what can be asked for."""

from enum import StrEnum


class Kind(StrEnum):
    NET = "net"
    OPEN_NET = "open-net"
    HOST_PORT = "host-port"
    PUBLISH = "publish"
    PATH = "path"
    CREDENTIAL = "credential"
    COMMAND = "command"
