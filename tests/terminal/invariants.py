"""What must hold of the tokenizer for any input. The tests and the fuzzer share it."""

from containment.terminal import keys, mouse
from containment.terminal.outer import Traits
from containment.terminal.tokenizer import PASTE_START, Keystroke, Mouse, Rejoined, Reply, Tokenizer


def tokenize(*reads):
    """The tokens, with an Esc that turned out to start a sequence taken back."""
    tokenizer, tokens = Tokenizer(), []
    for token in [token for read in reads if read for token in tokenizer.feed(read)] + tokenizer.expire():
        if token == Rejoined():
            assert tokens.pop() == Keystroke(b"\x1b")
        else:
            tokens.append(token)
    assert tokenizer.timeout is None
    return tokens


def check(data, cut):
    whole, parts = tokenize(data), tokenize(data[:cut], data[cut:])
    for token in whole:
        if isinstance(token, Keystroke):
            assert keys.decode(token.data).name.isprintable()
        elif isinstance(token, Reply):
            Traits().learn(token.data)
        elif isinstance(token, Mouse):
            for form in (0, 1005, 1006, 1015):
                mouse.encode(token, {1003, form}.__contains__)
    if all(isinstance(token, Keystroke) for token in whole):
        assert b"".join(token.data for token in whole) == data
        assert b"".join(token.data for token in parts) == data
    if data[:cut] != b"\x1b" and data[cut:] != b"\x1b" and PASTE_START not in data:
        assert parts == whole
