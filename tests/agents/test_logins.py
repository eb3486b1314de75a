"""Subscription logins are refreshed on the host, and everyone stays logged in."""

import json
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from containment.errors import ContainmentError
from containment.policy.rules import Pin
from tests.agents.accounts import FILES, MARK, Account, proxy_to
from tests.support.model import HOSTS


@pytest.fixture
def session(surveyed, model):
    """Gives the source of the agent's login, as a new session would have it."""

    def session(agent):
        pins = tuple(Pin(host, model.address, model.port) for host in HOSTS)
        found = surveyed(agent, env=model.environment, pins=pins)
        assert MARK not in found.visible
        return found.brokered(found.files[FILES[agent]].decode()).secret

    return session


@pytest.mark.parametrize("agent", FILES)
def test_many_sessions_refresh_once_and_write_it_back(session, model, person, agent):
    account = Account(model, person, agent)
    before = json.loads(account.file.read_text())
    sources = [session(agent) for _ in range(4)]
    assert not account.refreshes
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(lambda source: source(), sources * 2))
    assert (tokens, len(account.refreshes), account.logged_in) == ({account.access}, 1, True)
    assert account.refreshes[0]["client_id"]
    assert account.refresh in account.file.read_text()
    assert json.loads(account.file.read_text()).keys() == before.keys()
    assert stat.S_IMODE(account.file.stat().st_mode) == 0o600
    assert not list(person.home.rglob("*.lock"))


def test_what_a_refresh_needs_is_loaded_with_the_login_and_not_before():
    program = (
        "import sys, containment.host.survey; print('urllib3' in sys.modules);"
        "import containment.host.agents.login_refresh; print('urllib3' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True"]


def test_a_refresh_by_the_hosts_agent_is_picked_up(session, model, person):
    account = Account(model, person, "opencode")
    source = session("opencode")
    source()
    account.refreshes.append("the host's")
    account.rotate()
    account.store(time.time() + 3600)
    assert source() == account.access
    assert len(account.refreshes) == 2


def test_losing_a_race_to_an_agent_that_takes_no_lock(session, model, person):
    def win():
        account.rotate()
        account.store(time.time() + 3600)

    account = Account(model, person, "codex")
    account.before_answer = win
    assert session("codex")() == account.access


def test_claudes_own_lock_is_waited_for_unless_stale(session, model, person):
    account = Account(model, person, "claude")
    lock = person.home / ".claude/.oauth_refresh.lock"
    lock.mkdir()
    waiting = threading.Thread(target=session("claude"), daemon=True)
    waiting.start()
    waiting.join(0.3)
    assert waiting.is_alive()
    assert not account.refreshes
    os.utime(lock, (0, 0))
    waiting.join(60)
    assert len(account.refreshes) == 1


def test_a_login_that_ended_says_how_to_mend_it_and_is_not_retried_at_once(session, model, person):
    account = Account(model, person, "claude")
    account.logged_in = False
    before, source = account.file.read_bytes(), session("claude")
    for _ in range(3):
        with pytest.raises(ContainmentError, match=r"answered 400.\nLog in again with claude") as caught:
            source()
    assert MARK not in str(caught.value)
    assert len(account.refreshes) < 3
    assert account.file.read_bytes() == before


def test_no_token_is_sent_to_a_server_that_is_not_trusted(session, model, person, monkeypatch):
    account = Account(model, person, "claude")
    source = session("claude")
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ContainmentError, match="CERTIFICATE_VERIFY_FAILED"):
        source()
    assert not account.refreshes


def test_a_refresh_takes_the_company_proxy_and_keeps_a_linked_file_linked(surveyed, model, person):
    account = Account(model, person, "codex")
    account.file.symlink_to(account.file.rename(person.home / "synced.json"))
    with proxy_to(model) as proxy:
        found = surveyed("codex", env=model.environment | {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}"})
        assert found.provisions.credentials[0].secret() == account.access
    assert proxy.accepted == 1
    assert account.file.is_symlink()
    assert account.refresh in account.file.read_text()


def test_a_refresh_never_asks_the_system_for_its_proxies(surveyed, model, person, monkeypatch):
    """On macOS, urllib's `getproxies` does."""
    account = Account(model, person, "codex")
    monkeypatch.setattr("urllib.request.getproxies", lambda: pytest.fail("the system was asked"))
    with proxy_to(model) as proxy:
        found = surveyed("codex", env=model.environment | {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}"})
        assert found.provisions.credentials[0].secret() == account.access
