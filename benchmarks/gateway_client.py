"""The client that `benchmarks.gateway` runs on each side: `python3 gateway_client.py WORK PORT`.

Unlike curl it loads its trust store once, which otherwise costs more than all that is measured.
"""

import base64
import http.client
import json
import os
import ssl
import statistics
import sys
import time
from urllib.parse import unquote, urlsplit

SECONDS = 1.0


def connection(port: int) -> http.client.HTTPSConnection:
    context = ssl.create_default_context()
    proxy = urlsplit(os.environ.get("https_proxy", ""))
    if not proxy.hostname:
        return http.client.HTTPSConnection("localhost", port, context=context)
    link = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
    login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    link.set_tunnel("localhost", port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
    return link


def ask(link: http.client.HTTPSConnection, method: str, path: str) -> http.client.HTTPResponse:
    link.request(method, path, headers={"Authorization": f"Bearer {os.environ['BENCH_KEY']}"})
    response = link.getresponse()
    assert response.status == 200, response.read()
    return response


def requests_a_second(link: http.client.HTTPSConnection, *, new: bool) -> float:
    ask(link, "GET", "/").read()
    started, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < SECONDS:
        if new:
            link.close()
        ask(link, "GET", "/").read()
        count += 1
    return count / elapsed


def event_delay(link: http.client.HTTPSConnection) -> float:
    """The median time from server to client, in milliseconds."""
    lines = filter(bytes.strip, ask(link, "POST", "/v1/messages"))
    return 1000 * statistics.median(time.time() - json.loads(line[5:])["time"] for line in lines)


if __name__ == "__main__":
    work, link = sys.argv[1], connection(int(sys.argv[2]))
    print(event_delay(link) if work == "events" else requests_a_second(link, new=work == "new"))
