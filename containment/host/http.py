"""The HTTP client for the few requests that containment makes on the host's own behalf.

Import it only in a start that may need a request: that saves the others 40 ms of 320.
"""

import ssl
from urllib.parse import unquote
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3.util import Url, parse_url

from containment import __version__
from containment.policy.rules import Pin

TIMEOUT = 20
MAX_BODY = 1 << 20


def request(url: str, headers: dict[str, str], pin: Pin | None, body: str | None = None) -> tuple[int, bytes]:
    """GET `url`, or POST `body` to it. Returns the status and the start of the body, or raises OSError.

    It dials `pin` if there is one, and otherwise honours the proxy variables. It never retries, since a
    refresh token works once, and follows no redirect, which would take a login along.
    """
    try:
        target = parse_url(url)
        headers = {"Host": target.netloc or "", "User-Agent": f"containment/{__version__}"} | headers
        with _pool_for(target, pin) as pool:
            if pin:
                address = f"[{pin.address}]" if ":" in pin.address else pin.address
                url = target._replace(host=address, port=pin.port).url
            options = {"timeout": TIMEOUT, "retries": False, "preload_content": False}
            method = "GET" if body is None else "POST"
            with pool.urlopen(method, url, redirect=False, body=body, headers=headers, **options) as response:
                return response.status, response.read(MAX_BODY, decode_content=False)
    except urllib3.exceptions.ProtocolError:  # its message may quote the answer
        raise ConnectionError("the answer was cut short") from None
    except urllib3.exceptions.LocationValueError:  # its message may quote a password
        raise ConnectionError("the URL or its proxy is not a valid HTTP address") from None
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionError(str(error)) from None


def _pool_for(target: Url, pin: Pin | None) -> urllib3.PoolManager:
    context = ssl.create_default_context() if target.scheme == "https" else None
    if pin:
        return urllib3.PoolManager(ssl_context=context, server_hostname=target.host)
    # Only the variables count: asking macOS for the system's proxies can crash a forked process.
    setting = getproxies_environment().get(target.scheme or "")
    if not setting or proxy_bypass_environment(target.netloc):
        return urllib3.PoolManager(ssl_context=context)
    # Not `parse_url`, which would take a login with / or # in it for the proxy's address.
    scheme, _, rest = (setting if "://" in setting else f"http://{setting}").partition("://")
    login, _, address = rest.rpartition("@")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login).encode().decode("latin-1") or None)
    return urllib3.ProxyManager(f"{scheme}://{address}", proxy_headers=headers, ssl_context=context)
