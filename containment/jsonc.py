"""Parses JSONC, as editors and agents write it: JSON with comments and trailing commas."""

import contextlib
import json
import re
from typing import Any


def loads(text: str) -> Any:
    """Parse `text`; with no value in it, an empty dict. An error gives the line and quotes no text."""
    with contextlib.suppress(json.JSONDecodeError):
        return json.loads(text)  # it also takes half a surrogate pair, which JavaScript writes
    import rapidjson  # late: see loading.py

    try:
        return rapidjson.loads(text, parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    except rapidjson.JSONDecodeError as error:
        if str(error).endswith("The document is empty.") and "\0" not in text:
            return {}
        offset = int(re.findall(r"offset (\d+)", str(error))[0])
        before = text.encode()[:offset].decode(errors="ignore")
        raise json.JSONDecodeError("Not valid", text, len(before)) from None
