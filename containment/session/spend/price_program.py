"""The program that prices model calls with genai-prices' bundled table. It never fetches one.

Each line of its input is a JSON object with `host`, `model`, `counts`, `context` and `by_name`. It answers
with a line: the dollars, or null.
"""

import json
import sys
from contextlib import suppress
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot


def price(host: str, model: str, counts: dict[str, Any], context: dict[str, str], by_name: bool) -> float:
    """With `by_name`, a host that is not in the table is taken to charge what the model's maker does."""
    url: str | None = f"https://{host}/"
    try:
        get_snapshot().find_provider(None, None, url)
    except LookupError:
        if not by_name:
            raise
        url = None
    model = model.removeprefix("models/")  # as Google may write it
    usd = calc_price(Usage(**counts), model, provider_api_url=url, price_context=context).total_price
    if not usd and not model.endswith("free"):  # the table also lists models with no price for tokens
        raise LookupError(model)
    return float(usd)


def main() -> None:
    get_snapshot()  # while the model is still answering
    for line in sys.stdin:
        usd = None
        with suppress(LookupError, ValueError):
            usd = price(**json.loads(line))
        print(json.dumps(usd), flush=True)


if __name__ == "__main__":
    main()
