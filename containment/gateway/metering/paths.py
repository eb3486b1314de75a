"""Tells from a request's path whether a provider charges for it."""

import re
from urllib.parse import unquote

from containment.policy.urlpaths import loosest_reading

_ANYWHERE = re.compile(r"(?:/v1/messages|/chat/completions|/v1/responses|generatecontent)\Z")
# Other services have such paths too, so they count only at a model's host.
_AT_A_PROVIDER = re.compile(
    r"(?:/(?:messages|completions|responses|compact|embeddings|embed|chat|generate|language-model|batches)"
    r"|/(?:images/generations|images/edits|alpha/search|converse(?:-stream)?|invoke(?:-with-response-stream)?)"
    r"|(?:generatecontent|embedcontents?|(?<!count-tokens):(?:stream)?rawpredict))\Z"
)
_MODEL = re.compile(r"/models/([^/:]+):\w+\Z|/model/(.+)/[\w-]+\Z")


def is_model_call(method: str, path: str, *, at_provider: bool) -> bool:
    pattern = _AT_A_PROVIDER if at_provider else _ANYWHERE
    return method.upper() == "POST" and bool(pattern.search(loosest_reading(path)))


def is_responses_socket(path: str, *, at_provider: bool) -> bool:
    """Whether a WebSocket at this path speaks OpenAI's Responses API."""
    return loosest_reading(path).endswith("/responses" if at_provider else "/v1/responses")


def model_in(path: str) -> str:
    """The model that a path names, as Gemini's and Bedrock's do."""
    return unquote(match[1] or match[2]) if (match := _MODEL.search(path)) else ""
