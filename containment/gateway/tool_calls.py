"""Picks the tool calls out of a model's streamed reply, for the journal. It skips what it cannot parse."""

import json
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_NOT_UNDERSTOOD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_MAX_ARGUMENTS = 16 * 1024
_MAX_OPEN_CALLS = 64
_MAX_SUMMARY = 1000
_MAIN_ARGUMENTS = "command cmd file_path filePath path url pattern query description".split()  # noqa: SIM905
_FIRST_MAIN_ARGUMENT = re.compile(rf'"(?:{"|".join(_MAIN_ARGUMENTS)})"\s*:\s*"((?:[^"\\]|\\.)*)')
_QUERY = re.compile(r"(?<=[\w/])\?(?=[\w%.\[\]-]+=)[^\s\"']*|(?<=://)([^\s\"'?]*+)\?[^\s\"']*")
_KEY = re.compile(
    r"\b(?:sk-|gh[pousr]_|github_pat_|glpat-|npm_|pypi-|xox[a-z]-|AIza|AKIA|ya29\.|eyJ)[\w.-]{16,}"
    r"|(?<=://)[^\s/@:]*+:[^\s/@]++(?=@)|(?<=[Bb]earer )[\w.~+/=-]{16,}"
)


def summarise(arguments: Any) -> str:
    """A short form of a call's arguments: the command or main argument, less query strings and secrets."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except _NOT_UNDERSTOOD:  # free text, or JSON that was too long to keep
            arguments = match[1] if (match := _FIRST_MAIN_ARGUMENT.search(arguments)) else arguments
    if isinstance(arguments, dict):
        arguments = next(filter(None, map(arguments.get, _MAIN_ARGUMENTS)), arguments)
    if isinstance(arguments, list) and all(isinstance(word, str) for word in arguments):
        arguments = shlex.join(arguments)
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    text = _KEY.sub("…", _QUERY.sub(r"\1?…", text[: 4 * _MAX_SUMMARY]))
    return text if len(text) <= _MAX_SUMMARY else text[: _MAX_SUMMARY - 1] + "…"


class ToolCallReader:
    """Reads the messages of one reply, in the formats of Anthropic, OpenAI and Gemini."""

    def __init__(self, found: Callable[[str, str], None], scrub: Callable[[bytes], bytes] = bytes) -> None:
        self._found = found
        self._scrub = scrub
        self._open: dict[object, list[str]] = {}  # the name and the arguments so far, by index

    def read(self, message: Any) -> None:
        with suppress(*_NOT_UNDERSTOOD):
            self._read_anthropic(message)
            self._read_chat(message)
            self._read_responses(message)
            self._read_gemini(message)

    def finish(self) -> None:
        for index in tuple(self._open):
            with suppress(*_NOT_UNDERSTOOD):
                self._close(index)

    def _read_anthropic(self, message: Any) -> None:
        match message:
            case {"content_block": {"type": str(kind), "name": name} as block} if kind.endswith("tool_use"):
                self._extend(message["index"], name, json.dumps(block["input"]) if block.get("input") else "")
            case {"delta": {"partial_json": more}, "index": index} if index in self._open:
                self._extend(index, "", more)
            case {"type": "content_block_stop", "index": index} if index in self._open:
                self._close(index)
            case {"type": "message", "content": blocks}:
                for block in blocks:
                    if block["type"].endswith("tool_use"):
                        self._report(block["name"], block["input"])

    def _read_chat(self, message: Any) -> None:
        for choice in message.get("choices") or ():
            calls = (choice.get("delta") or choice.get("message", {})).get("tool_calls")
            for place, call in enumerate(calls or ()):
                index, function = (choice.get("index"), call.get("index", place)), call["function"]
                is_complete = index in self._open and self._open[index][1].endswith("}")
                if function.get("name") and call.get("id") and is_complete:
                    self._close(index)  # some servers number every call 0
                self._extend(index, function.get("name") or "", function.get("arguments") or "")

    def _read_responses(self, message: Any) -> None:
        items = message["output"] if message.get("object") == "response" else ()
        for item in [message["item"]] if message.get("type") == "response.output_item.done" else items:
            if item["type"].endswith("_call"):
                arguments = item.get("arguments") or item.get("input") or item.get("action")
                self._report(item.get("name") or item["type"].removesuffix("_call"), arguments)

    def _read_gemini(self, message: Any) -> None:
        for candidate in (message.get("response") or message).get("candidates", ()):  # wrapped if by login
            for part in candidate["content"]["parts"]:
                if call := part.get("functionCall"):
                    self._report(call["name"], call.get("args"))

    def _extend(self, index: object, name: str, more: str) -> None:
        if index in self._open or len(self._open) < _MAX_OPEN_CALLS:
            call = self._open.setdefault(index, ["", ""])
            call[:] = call[0] or name, (call[1] + more)[:_MAX_ARGUMENTS]

    def _close(self, index: object) -> None:
        self._report(*self._open.pop(index))

    def _report(self, name: object, arguments: object) -> None:
        if isinstance(name, str) and name:
            self._found(self._clean(name)[:100], self._clean(summarise(arguments)))

    def _clean(self, text: str) -> str:
        return self._scrub(text.encode(errors="replace")).decode(errors="replace")
