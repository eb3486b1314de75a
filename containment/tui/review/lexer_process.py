"""A program that finds syntax tokens with Pygments. Requests and answers are one line of JSON each.

It is a separate process because crafted text can keep a lexer busy for ever.
"""

import json
import signal
import sys
from fnmatch import fnmatchcase

from pygments.lexers import find_lexer_class, get_all_lexers
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

_TIMEOUT = 4
_KINDS = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Tag, "keyword"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
    (Generic.Heading, "name"),
    (Generic.Subheading, "name"),
)


def syntax(name: str, source: str, last: int) -> list[list[tuple[int, int, str]]]:
    """Return the start, end and kind of the tokens on each line, up to line `last`."""
    fitting = (
        find_lexer_class(title)
        for title, _, patterns, _ in get_all_lexers(plugins=False)
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    )
    lexer = max(filter(None, fitting), key=lambda it: it.priority, default=None)
    lines: list[list[tuple[int, int, str]]] = [[]]
    column = 0
    for _, token, value in lexer().get_tokens_unprocessed(source + "\n") if lexer else ():
        kind = next((kind for family, kind in _KINDS if token in family), None)
        for index, piece in enumerate(value.split("\n")):
            if index:
                lines.append([])
                column = 0
            if kind and piece:
                lines[-1].append((column, column + len(piece), kind))
            column += len(piece)
        if len(lines) > last:
            break
    return lines


if __name__ == "__main__":
    for request in sys.stdin:
        signal.alarm(_TIMEOUT)
        answer = json.dumps(syntax(*json.loads(request)))
        signal.alarm(0)
        print(answer, flush=True)
