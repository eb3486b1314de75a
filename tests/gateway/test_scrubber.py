"""The spellings in which a server may echo a secret."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from containment.gateway.scrubber import Scrubber
from containment.host.toolchains.endpoints import basic_login
from tests.support.servers import Reply

PASSWORD = "Zq9x p@ss/w<ö>&\"rd'+\\😀Kj7v"
SPELLINGS = {
    "plain": str.encode,
    "url": lambda text: quote(text).encode(),
    "url, lower case": lambda text: quote(text, safe="").replace("%2F", "%2f").replace("%C3", "%c3").encode(),
    "url, twice": lambda text: quote(quote(text)).encode(),
    "form": lambda text: quote_plus(text).encode(),
    "json": lambda text: json.dumps(text).encode(),
    "json, as Go and PHP": lambda text: json.dumps(text).replace("<", r"\u003c").replace("/", r"\/").encode(),
    "json in json": lambda text: json.dumps(json.dumps(text)).encode(),
    "html": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace"),
    "repr": lambda text: repr(text.encode()).encode(),
    "read as latin-1": lambda text: text.encode().decode("latin-1").encode(),
    "hex": lambda text: text.encode().hex().upper().encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 of more": lambda text: base64.urlsafe_b64encode(f"x{text}y".encode()),
}


def scrubbed(secret, data, is_error=True):
    scrubber = Scrubber()
    scrubber.add(secret, "HIDDEN")
    return scrubber(data, is_error=is_error)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_logins_password_is_scrubbed_however_it_is_spelt(spelling):
    left = scrubbed(basic_login("me", PASSWORD), b"<" + SPELLINGS[spelling](PASSWORD) + b">")
    assert b"HIDDEN" in left and len(left) <= len("<HIDDEN>") + 8
    other = SPELLINGS[spelling]("another p@ssword")
    assert scrubbed(basic_login("me", PASSWORD), other) == other


@pytest.mark.parametrize(
    ("secret", "echo", "left"),
    [
        (basic_login("me", "hunter22"), "me:hunter22 is not me", "HIDDEN is not me"),
        (f"Basic {basic_login('me', 'hunter22')}", "no hunter22", "no HIDDEN"),
        (basic_login("a-token", ""), "who is a-token?", "who is HIDDEN?"),
        (basic_login("t" * 20, "x"), f"who is {'t' * 20}?", "who is HIDDEN?"),
        (basic_login("me", "pass"), "bad password 'pass'", "bad password 'HIDDEN'"),
        ("sk-0123456789abcdefghijklmnopqrstuvwxyz", "bad: sk-0123456789abcdefghijklm…", "bad: HIDDEN…"),
    ],
)
def test_the_parts_of_a_secret_are_scrubbed_from_an_error(secret, echo, left):
    assert scrubbed(secret, echo.encode()).decode() == left


def test_a_short_password_garbles_no_ordinary_response():
    assert (
        scrubbed(basic_login("me", "json"), b"application/json me:json", False) == b"application/json HIDDEN"
    )


@pytest.mark.parametrize("dummy", ["x", "1", "no"])
def test_a_dummy_key_garbles_no_error(dummy):
    head = b"retry-after: 1\r\nx-should-retry: no"
    assert scrubbed(dummy, head) == head
    assert scrubbed("abc", b"bad key abc") == b"bad key HIDDEN"


@pytest.mark.both_users
def test_an_index_that_echoes_its_decoded_login_shows_no_password_inside(person, web):
    def complain(request):
        login = base64.b64decode(request.headers["authorization"].split()[1]).decode()
        return Reply(f"bad login {login}, {login.split(':')[1]}".encode(), 401, {"X-Login": login})

    web.handle = complain
    person.write({"pip.conf": "[global]\nindex-url = http://me:hunter%4022@index.test/simple"}, person.home)
    script = 'curl -si "$(python3 -m pip config get global.index-url)/a/"'
    output = person.sh(script, "--resolve", web.pin("index.test")).stdout
    assert "bad login" in output and "X-Login" in output and "hunter" not in output
    assert web.requests[-1].headers["authorization"] == f"Basic {basic_login('me', 'hunter@22')}"
