from hypothesis import example, given
from hypothesis import strategies as st

from tests.session.invariants import check


@given(st.binary(max_size=300) | st.text(max_size=60).map(str.encode), st.integers(0, 300))
@example(b'{"v":1,"method":"ask","params":{"kind":"path","target":"/\\ud800"}}\n{"a":1e999}\n[]\n', 9)
@example(b'{"resize":[1,2]}\n{"method":"merged","params":{"a":1e999}}\n{"error":1}\n', 9)
@example(b"[" * 199 + b"\n" + b"x" * 300, 250)
def test_any_bytes_give_messages_or_a_refusal_however_they_are_split(data, split):
    check(data, split)
