"""The one message format: what its decoder takes, and what it refuses."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.inside.messages import BadMessage, Message, Schema, WrongVersion


class Part(Message):
    name: Annotated[str, str.isalpha]


class Sample(Message, method="sample"):
    status: Annotated[int, range(256)]
    seconds: float | None = None
    mode: Literal["own", "pipes"] = "own"
    size: tuple[int, int] | None = None
    words: tuple[str, ...] = ()
    parts: Mapping[str, list[Part]] = {}
    content: bytes = b""
    flag: bool = False
    anything: Any = None


class Empty(Message, method="empty"):
    pass


SCHEMA = Schema(3, Sample, Empty)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "a"]), inner),
    max_leaves=6,
)


def line(method="sample", v=3, **params):
    return json.dumps({"v": v, "method": method, "params": params}).encode()


def test_a_message_arrives_as_it_was_sent():
    full = Sample(7, 1.5, "pipes", (80, 24), ("a", "\udcff\n"), {"k": [Part("b")]}, b"\0\xff", True, [{}])
    for message in (full, Sample(0), Empty()):
        assert SCHEMA.encode(message).count(b"\n") == 1
        assert SCHEMA.decode(SCHEMA.encode(message)) == message
    assert full != Sample(7) != Empty()


def test_unknown_fields_are_ignored_and_missing_ones_take_their_default():
    assert SCHEMA.decode(line(status=1, of_a_later_release=2)) == Sample(1, seconds=None, mode="own")


@pytest.mark.parametrize(
    "wrong",
    [
        *({"status": value} for value in (256, -1, True, 1.0, "1", None)),
        *({"seconds": value} for value in ("1", True, float("nan"), float("inf"), 10**400)),
        *({"size": value} for value in ([1], [1, 2, 3], "ab", [1, "2"])),
        *({"parts": value} for value in ([], {"k": [{}]}, {"k": [{"name": "1"}]}, {"k": [["name"]]})),
        *({"content": value} for value in ("!!", "é", 1)),
        {"mode": "other"},
        {"words": "abc"},
        {"flag": 1},
    ],
    ids=lambda wrong: str(wrong)[:30],
)
def test_a_wrong_field_is_refused_by_name(wrong):
    with pytest.raises(BadMessage, match=f"'sample', {next(iter(wrong))} is not valid"):
        SCHEMA.decode(line(**{"status": 0} | wrong))


@pytest.mark.parametrize(
    "data",
    [b"", b"[]", b"\xff", b"[" * 5000, line(), line("other"), line([]), b'{"v":3,"method":"sample"}'],
    ids=range(8),
)
def test_what_is_no_message_of_the_schema_is_refused(data):
    with pytest.raises(BadMessage):
        SCHEMA.decode(data)


@pytest.mark.parametrize("version", [None, 2, 4, "3"])
def test_another_version_is_told_apart(version):
    with pytest.raises(WrongVersion):
        SCHEMA.decode(line(v=version, status=0))


@given(st.dictionaries(st.sampled_from(list(vars(Sample(0)))), JSON))
def test_any_input_is_refused_or_can_be_sent_on(params):
    try:
        message = SCHEMA.decode(line(**{"status": 0} | params))
    except BadMessage:
        return
    assert SCHEMA.encode(SCHEMA.decode(SCHEMA.encode(message))) == SCHEMA.encode(message)
