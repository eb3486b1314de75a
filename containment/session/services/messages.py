"""The messages between the supervisor and `compose_program`."""

from collections.abc import Mapping

from containment.inside.messages import Message, Schema
from containment.policy.compose.spec import ServiceSelection


class SelectService(Message, method="select"):
    files: Mapping[str, bytes]  # by path: the Compose file, then its override file
    name: str


class SelectionRefused(Message, method="refused"):
    cause: str
    fix: str


TO_PARSER = Schema(1, SelectService)
FROM_PARSER = Schema(TO_PARSER.version, ServiceSelection, SelectionRefused)
