"""Reads token counts from one reply's messages, in the formats of Anthropic, OpenAI, Google and Ollama."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from containment.gateway.metering.replies import DONE

LAST_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_MAX_COUNT = 10**10
_MAX_FIELDS = 200
_MAX_NAME = 200
_MESSAGES_BEFORE_OUTPUT = 3  # those that open a reply, and an error
# Anthropic's `input_tokens` leaves out what was read from its cache or written to it.
_INPUT_PARTS = (
    ("prompt_tokens",),
    ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    ("promptTokenCount", "toolUsePromptTokenCount"),
    ("prompt_eval_count",),
)
_OUTPUT_PARTS = (
    ("completion_tokens",),
    ("output_tokens",),
    ("candidatesTokenCount", "thoughtsTokenCount"),
    ("eval_count",),
)
# What is priced apart, and the fields that may give it.
_KINDS = {
    "cache_read_tokens": (
        "cache_read_input_tokens",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cachedContentTokenCount",
        "prompt_cache_hit_tokens",
        "cached_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
    ),
    "cache_write_1h_tokens": ("cache_creation.ephemeral_1h_input_tokens",),
    "output_reasoning_tokens": (
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "thoughtsTokenCount",
    ),
    "web_searches": ("server_tool_use.web_search_requests",),
}


class TokenReader:
    """Counts in a stream are running totals, so each field keeps its latest value."""

    def __init__(self) -> None:
        self.model = ""
        self.price_context: dict[str, str] = {}
        self.is_over = False  # the reply's last message has come
        self._fields: dict[str, int] = {}
        self._messages = 0
        self._has_failed = False
        self._has_final_counts = self._awaits_final_counts = False

    def read(self, message: Any) -> None:
        if not isinstance(message, dict):
            self.is_over |= message == DONE
            return
        self._messages += 1
        kind = message.get("type")
        self._read_body(message, kind)
        # Only these places are looked at: deeper down stands what the model or the agent wrote.
        for wrapper in ("response", "message"):
            if isinstance(body := message.get(wrapper), dict):
                self._read_body(body, kind)
        self._awaits_final_counts |= kind == "message_start"
        self.is_over |= kind == "message_stop" or kind in LAST_RESPONSE_EVENTS

    @property
    def was_declined(self) -> bool:
        """Whether the reply is only an error, in spite of its status."""
        return self._has_failed and not self.counts() and self._messages <= _MESSAGES_BEFORE_OUTPUT

    def is_whole(self, *, has_ended: bool) -> bool:
        """Whether the counts are the final ones. `has_ended` says that the body was read to its end."""
        is_final = self._has_final_counts or (has_ended and not self._awaits_final_counts)
        return is_final and bool(self.counts())

    def counts(self) -> dict[str, int]:
        """The counts above zero. It is empty if the reply gave none."""
        get = self._fields.get
        taken, made = (
            next(filter(None, (sum(get(name, 0) for name in parts) for parts in choices)), 0)
            for choices in (_INPUT_PARTS, _OUTPUT_PARTS)
        )
        if "prompt_tokens" in self._fields:  # some servers count reasoning only in the total
            made = max(made, get("total_tokens", 0) - taken)
        counts = {"input_tokens": taken, "output_tokens": made}
        counts |= {kind: max(get(name, 0) for name in names) for kind, names in _KINDS.items()}
        return {name: count for name, count in counts.items() if count} if taken or made else {}

    def _read_body(self, body: dict[str, Any], kind: object) -> None:
        if isinstance(model := body.get("model") or body.get("modelVersion"), str):
            self.model = model[:_MAX_NAME]
        if isinstance(tier := body.get("service_tier"), str):
            self.price_context["service_tier"] = tier[:_MAX_NAME]
        self._has_failed |= bool(body.get("error")) or kind == "error"
        usage = body if "eval_count" in body else body.get("usage") or body.get("usageMetadata")
        if isinstance(usage, dict):
            if isinstance(speed := usage.get("speed"), str):
                self.price_context["speed"] = speed[:_MAX_NAME]
            if len(self._fields) < _MAX_FIELDS:
                self._fields.update(_numbers(usage))
                self._fields.update(_summed(usage.get("iterations")))
            self._has_final_counts |= (
                kind == "message_delta" or kind in LAST_RESPONSE_EVENTS or _is_last(body)
            )


def _numbers(usage: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, value in usage.items():
        if isinstance(value, dict) and not prefix:
            yield from _numbers(value, f"{name}.")
        elif isinstance(value, int | float) and 1 <= value < _MAX_COUNT:
            yield prefix + name, int(value)


def _summed(iterations: object) -> Counter[str]:
    """The total of Anthropic's `iterations`. The fields beside it leave out a compaction."""
    total: Counter[str] = Counter()
    for usage in iterations if isinstance(iterations, list) else ():
        total.update(dict(_numbers(usage)) if isinstance(usage, dict) else {})
    return total


def _is_last(body: dict[str, Any]) -> bool:
    """Whether a message with counts ends a stream of chat completions or of Gemini's."""
    match body:
        case {"choices": [] | [{"finish_reason": str()}]} | {"candidates": [{"finishReason": str()}]}:
            return True
    return False
