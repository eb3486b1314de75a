"""Tool calls are read from the model's replies."""

import gzip
import json

import pytest

from containment.gateway.metering.replies import ReplyDecoder
from containment.gateway.tool_calls import ToolCallReader, summarise
from tests.support.gateway import KEY, PLACEHOLDER, allow, credential
from tests.support.person import eventually
from tests.support.servers import Reply

ARGUMENTS = {"description": "List", "command": "ls ü"}
TEXT = json.dumps(ARGUMENTS, ensure_ascii=False)
USE = {"type": "tool_use", "name": "bash", "input": ARGUMENTS}
ITEM = {"type": "function_call", "name": "bash", "arguments": TEXT}
GEMINI = {
    "candidates": [
        {"content": {"parts": [{"text": "hi"}, {"functionCall": {"name": "bash", "args": ARGUMENTS}}]}}
    ]
}


def events(*messages):
    return "".join(
        f"event: x\r\ndata: {json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in messages
    ).encode()


def chat(**function):
    return {
        "choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "id": "c", "function": function}]}}]
    }


REPLIES = {
    "anthropic": events(
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": USE | {"input": {}}},
        *(
            {"index": 1, "delta": {"type": "input_json_delta", "partial_json": part}}
            for part in (TEXT[:9], TEXT[9:])
        ),
        {"type": "content_block_stop", "index": 1},
    ),
    "anthropic, whole": json.dumps(
        {"type": "message", "content": [{"type": "text"}, USE]}, indent=1
    ).encode(),
    "chat": events(chat(name="bash"), chat(arguments=TEXT[:9]), chat(arguments=TEXT[9:]))
    + b"data: [DONE]\n\n",
    "chat, whole": json.dumps({"choices": [{"message": {"tool_calls": [{"function": ITEM}]}}]}).encode(),
    "responses": events(
        {"type": "response.output_item.added", "item": ITEM | {"arguments": ""}},
        {"type": "response.output_item.done", "item": ITEM},
        {"type": "response.completed", "response": {"object": "response", "output": [ITEM]}},
    ),
    "responses, whole": json.dumps({"object": "response", "output": [{"type": "message"}, ITEM]}).encode(),
    "gemini": events(GEMINI),
    "gemini, login": events({"response": GEMINI}),
    "gemini, array": json.dumps([GEMINI]).encode(),
}


def read(reply, size=2**16, **options):
    found = []
    reader = ToolCallReader(lambda *call: found.append(call))
    decoder = ReplyDecoder(reader.read, **options)
    for start in range(0, len(reply), size):
        list(decoder.reading(reply[start : start + size]))
    decoder.finish()
    reader.finish()
    return found


@pytest.mark.parametrize("name", REPLIES)
def test_each_format_whole_byte_by_byte_and_compressed(name):
    reply = REPLIES[name]
    assert (
        read(reply) == read(reply, 1) == read(gzip.compress(reply), 7, encoding="gzip") == [("bash", "ls ü")]
    )


def test_calls_that_share_an_index_are_told_apart():
    assert len(read(events(chat(name="a", arguments=TEXT), chat(name="b", arguments=TEXT)))) == 2


@pytest.mark.parametrize(
    "noise",
    [
        b"data: tool_use\n",
        b'data: {"choices": "tool_calls"}\n',
        b"data: " + b"[" * 9000 + b"tool_use\n",
        b"x" * 5_000_000 + b"\n",
    ],
    ids=len,
)
def test_what_is_not_understood_is_skipped(noise):
    assert read(noise + REPLIES["gemini"]) == [("bash", "ls ü")]


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        ({"command": ["sh", "-c", "a b"]}, "sh -c 'a b'"),
        ({"file_path": "/a", "content": "long"}, "/a"),
        ('{"file_path": "/a", "content": "cut sh', "/a"),
        ({"a": 1}, '{"a": 1}'),
        (
            "curl 'https://a.test/x?hidden' a.test/?k=hidden; echo $?",
            "curl 'https://a.test/x?…' a.test/?… echo $?",
        ),
        ("git clone https://me:hidden@a.test", "git clone https://…@a.test"),
        (f"KEY=sk-{'a' * 30} -H 'Bearer {'b' * 30}'", "KEY=… -H 'Bearer …'"),
        ("x" * 9999, "x" * 999 + "…"),
    ],
    ids=range(8),
)
def test_summaries(arguments, summary):
    assert summarise(arguments) == summary


def test_calls_reach_the_journal_without_the_key_and_the_reply_is_untouched(start, secure_web):
    reply = REPLIES["anthropic"].replace("ü".encode(), KEY.encode())
    secure_web.handle = lambda _: Reply.events([reply])
    rig = start(allow("a.test"), servers={"a.test": secure_web}, credentials=[credential("a.test")])
    assert (
        rig.fetch("a.test", "/v1/messages?beta=true", "POST", {"Authorization": PLACEHOLDER}).content == reply
    )
    eventually(lambda: rig.events("tool", name="bash", summary=f"ls {PLACEHOLDER}"))
