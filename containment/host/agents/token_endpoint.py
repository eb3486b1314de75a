"""One request from the host to an OAuth token endpoint, by way of the person's proxy and `--resolve`."""

import base64
import http.client
import json
import socket
import ssl
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any

from containment import __version__
from containment.policy.profiles.accounts import Refresh
from containment.policy.rules import Pin

TIMEOUT = 20
MAX_ANSWER = 1 << 20


class _Pinned(http.client.HTTPSConnection):
    def __init__(self, host: str, pin: Pin, **options: Any) -> None:
        super().__init__(host, **options)
        self._pin = pin

    def connect(self) -> None:
        link = socket.create_connection((self._pin.address, self._pin.port), TIMEOUT)
        self.sock = ssl.create_default_context().wrap_socket(link, server_hostname=self.host)


def post(refresh: Refresh, fields: Mapping[str, str], pins: Sequence[Pin]) -> tuple[int, dict[str, Any]]:
    """The status and the JSON answer. Only HTTPS is spoken, and no redirect is followed."""
    url, form = refresh.url, refresh.form
    body = urllib.parse.urlencode(fields) if form else json.dumps(fields)
    headers = {
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "User-Agent": f"containment/{__version__}",
    }
    if refresh.basic:
        client = f"{fields.get('client_id', '')}:{refresh.basic}"
        headers["Authorization"] = f"Basic {base64.b64encode(client.encode()).decode()}"
    request = urllib.request.Request(url, body.encode(), headers)
    request.timeout = TIMEOUT
    opener, https = urllib.request.OpenerDirector(), urllib.request.HTTPSHandler()
    # Left to itself, it asks macOS for the system's proxies, which can crash a forked process.
    proxies = urllib.request.ProxyHandler(urllib.request.getproxies_environment())
    for handler in (proxies, https, urllib.request.UnknownHandler()):
        opener.add_handler(handler)
    try:
        if pin := next((pin for pin in pins if pin.host == urllib.parse.urlsplit(url).hostname), None):
            response = https.do_open(_Pinned, https.https_request(request), pin=pin)  # type: ignore[arg-type]
        else:
            response = opener.open(request, timeout=TIMEOUT)
        with response:
            content = response.read(MAX_ANSWER)
    except http.client.HTTPException:
        raise ConnectionError("the answer was cut short") from None
    try:
        answer = json.loads(content)
    except ValueError:
        answer = None
    return response.status, answer if isinstance(answer, dict) else {}
