"""The program that parses Compose files, so that a supervisor neither loads yaml nor waits on a hostile file.

It reads one `SelectService`, and answers with a `ServiceSelection` or a `SelectionRefused`.
"""

import sys

from containment.errors import ContainmentError
from containment.inside.messages import Message
from containment.policy.compose.selection import select
from containment.session.services.messages import FROM_PARSER, TO_PARSER, SelectionRefused, SelectService


def main() -> None:
    request = TO_PARSER.decode(sys.stdin.buffer.read())
    assert isinstance(request, SelectService)
    answer: Message
    try:
        answer = select(request.files, request.name)
    except ContainmentError as error:
        answer = SelectionRefused(error.cause, error.fix)
    sys.stdout.buffer.write(FROM_PARSER.encode(answer))
