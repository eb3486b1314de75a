"""Spend, budgets and titles, in real sessions whose shell calls a model with curl."""

import json
import os
import shlex
import signal
import threading
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.policy.budget import parse_budget
from containment.session.spend.price_program import price
from containment.session.spend_text import long_spend, short_spend
from tests.support.box import FETCH, Box
from tests.support.installation import Installation
from tests.support.person import eventually
from tests.support.servers import Authority, HttpServer, Reply
from tests.support.terminal import HOME, Terminal

HOST, MODEL = "api.anthropic.com", "claude-sonnet-4-5"
USAGE = {"input_tokens": 10_000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 40_000}
USAGE["output_tokens"] = 10_000
USD = 0.03 + 0.03 + 0.15 + 0.15  # at $3, $0.30, $3.75 and $15 a million
REFUSED = "budget is spent"


def answer(request):
    asked = request.json()
    return Reply.json({"model": asked["model"]} | ({} if "quiet" in asked else {"usage": USAGE}))


@pytest.fixture
def provider(person):
    authority = Authority(person.root)
    with HttpServer(answer, tls=authority) as server:
        person.environment |= authority.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.write({"profiles/sh.toml": 'version = 1\nproviders = ["anthropic"]\n'}, person.config)
        person.write({"config.toml": f'network.resolve = ["{server.pin(HOST)}"]\n'}, person.config)
        yield server


def call(prompt="go", **fields):
    body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": prompt}]} | fields)
    return f'{FETCH} https://{HOST}/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" -d {shlex.quote(body)}'


def spend_of(person, name="box", calls=None):
    def read():
        spend = person.json("status", name)["spend"]
        return calls in (None, spend["calls"]) and spend

    return eventually(read)


@pytest.mark.slow
def test_spend_and_title_add_up_over_runs_and_unknown_is_never_zero(person, provider):
    secret = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    prompt = f"Fix\n the \x1b[2Jlogin with {secret} " + "and more " * 50
    person.sh(f"touch made; {call(prompt)}; {call('second')}", "--name", "box")
    person.sh("true", "--name", "other", "--title", "  Its\town ")
    box, other = (person.json("status", it) for it in ("box", "other"))
    assert box["title"].startswith("Fix the \\x1b[2Jlogin with withheld-by") and len(box["title"]) == 80
    assert (other["title"], other["spend"]["usd"], short_spend(other["spend"])) == ("Its own", 0, "")
    assert (box["spend"]["input_tokens"], box["spend"]["output_tokens"]) == (300_000, 20_000)
    assert box["spend"]["usd"] == pytest.approx(2 * USD)

    person.inside("box", call(quiet=True))
    assert short_spend(spend_of(person)) == "$0.72+"
    assert person.log("box", "spend")[-1]["uncounted"] == "the reply gave no counts"
    assert f"{HOST} model={MODEL}" in person.containment("log", "box").stdout
    person.inside("box", call(model="unheard-of"))
    assert spend_of(person)["usd"] is None and short_spend(spend_of(person)) == "480k+ tok $?"
    assert long_spend(spend_of(person)) == (
        "$0.72, and price unknown for 1 call; 450k tokens in (300k cached), 30k out; 4 calls; "
        "1 call could not be counted in full"
    )
    person.containment("resume", "box", "--title", "Renamed")
    person.containment("resume", "box")
    assert person.json("status", "box")["title"] == "Renamed"


@pytest.mark.slow
def test_a_session_that_release_0_1_0_ran_has_no_figures(person, provider):
    person.sh("touch made", "--name", "box")
    path = person.state / "sessions/box/session.json"
    path.write_text(path.read_text().replace('"counts_spend"', '"unknown"'))
    assert person.json("status", "box")["spend"] is None
    person.inside("box", call())
    assert short_spend(spend_of(person)) == "$0.36+"


@pytest.mark.slow_variants
@pytest.mark.parametrize("content", ['{"format": 2}', '{"format": 1, "usd": NaN}', "[" * 5000], ids=range(3))
def test_damaged_or_newer_totals_are_kept_and_named_and_the_budget_holds(person, provider, content):
    person.sh("touch made", "--name", "box", "--budget", "0.1usd")
    (stored := person.state / "sessions/box/spend.json").write_text(content)
    assert person.json("status", "box")["spend"] is None
    result = person.inside("box", f"{call()}; {call()}")
    assert result.stdout.count(REFUSED) == 1 and "counts from here" in result.stderr
    (kept,) = stored.parent.glob("spend-unread-*")
    assert kept.read_text() == content and kept.name in result.stderr


def test_prices_of_cache_writes_reasoning_and_other_names():
    counts = {"input_tokens": 100_000, "cache_read_tokens": 50_000, "output_tokens": 10_000}
    written = counts | {"cache_write_tokens": 20_000, "cache_write_1h_tokens": 10_000}

    def usd(host, model, counts=counts):
        return pytest.approx(price(host, model, counts, {}, True))

    assert usd(HOST, f"{MODEL}-20250929", written) == 0.09 + 0.015 + 0.0375 + 0.06 + 0.15
    assert usd("openrouter.ai", "anthropic/claude-sonnet-4.5") == 0.15 + 0.015 + 0.15
    reasoned = counts | {"output_reasoning_tokens": 4000}
    assert usd("api.openai.com", "gpt-5-2025-08-07", reasoned) == 0.0625 + 0.00625 + 0.1
    assert usd("generativelanguage.googleapis.com", "models/gemini-2.5-flash") != 0
    assert usd("openrouter.ai", "qwen/qwen3-coder:free") == 0
    with pytest.raises(LookupError):  # it is listed, with no price
        usd("api.cerebras.ai", "qwen-3-coder-480b")


@pytest.mark.slow
def test_a_spent_budget_refuses_until_the_person_raises_it_and_that_lasts(person, provider):
    box = Box(person, "--budget", "0.5usd", "--level", "hardened")
    assert [REFUSED in box.ok(call()) for _ in range(4)] == [False, False, True, True]
    request = box.request()
    assert (request["kind"], request["target"], request["count"]) == ("budget", "1usd", 2)
    assert len(provider.requests) == 2 and person.json("status", "box")["waiting"] == 1
    assert "no kind of grant" in box.fails("containment request budget 9usd")
    box.host("deny", request["id"])
    assert REFUSED in box.ok(call())

    assert "The budget is 1usd" in box.host("approve", box.request()["id"]).stdout
    assert [REFUSED in box.ok(call()) for _ in range(2)] == [False, True]
    id = box.request()["id"]
    assert "is spent" in box.host("approve", id, "--budget", "1.05usd", status=125).stderr
    box.host("approve", id, "--budget", "1.2usd")
    assert not person.json("grants", "box") and not person.json("requests", "box")
    assert "--budget" in box.finish()
    assert [REFUSED in person.inside("box", call()).stdout for _ in range(2)] == [False, True]
    assert spend_of(person)["budget"] == "1.2usd"


@pytest.mark.slow
def test_neither_an_unknown_price_nor_missing_counts_nor_parallel_calls_lift_a_budget(person, provider):
    box = Box(person, "--budget", "100usd")
    assert ["has no price" in box.ok(call(model="unheard-of")) for _ in range(2)] == [False, True]
    assert box.request()["target"] == "100usd,10Mtokens"
    box.host("approve", box.request()["id"], "--budget", "100usd,480ktokens")
    assert box.ok(f"for n in $(seq 12); do {call()} & done; wait").count(REFUSED) == 10

    quiet = Box(person, "--budget", "150tokens", name="quiet")
    assert [REFUSED in quiet.ok(call(quiet=True)) for _ in range(2)] == [False, True]
    assert "an estimate for 1 uncounted call" in quiet.request()["detail"]
    spend = spend_of(person, "quiet")
    assert spend["usd"] is None and short_spend(spend) == "uncounted"


def test_a_killed_supervisor_leaves_its_figures_and_no_price_process(person, provider):
    box, released = Box(person), threading.Event()
    box.ok(call())
    spend_of(person, calls=1)
    provider.handle = lambda _: released.wait() and None
    box.send(call())
    stored = person.state / "sessions/box/spend.json"
    eventually(lambda: {("calls", 1), ("open_calls", 1)} <= json.loads(stored.read_text()).items())

    def pricing():
        def is_ours(path):
            try:
                return str(person.state).encode() in (line := path.read_bytes()) and b"price_program" in line
            except OSError:
                return False

        return any(map(is_ours, Path("/proc").glob("[0-9]*/cmdline")))

    eventually(pricing)
    os.kill(box.supervisor(), signal.SIGKILL)
    released.set()
    eventually(lambda: not pricing())
    assert short_spend(spend_of(person, calls=2)) == "$0.36+"


def test_after_an_uninstall_calls_are_counted_with_no_price(person, provider):
    installed = Installation(person)
    with installed.in_use():
        box = Box(person)
    installed.delete()
    box.ok(call())
    spend = spend_of(person, calls=1)
    assert (spend["output_tokens"], spend["usd"]) == (10_000, None)


def test_the_panel_raises_a_budget(person, provider):
    script = f"while read _; do {call()} | cut -c1-20; done"
    with Terminal(person, "--name", "box", "--budget", "1tokens", "sh", "-c", script) as terminal:
        for offer, keys, budget in (
            ("262144tokens", "5", "262144tokens"),
            ("524288tokens", "b2usd\r", "2usd"),
        ):
            terminal.wait_for("No requests")
            terminal.type("\r\r")
            terminal.wait_for(f"budget {offer}")
            terminal.command("a" + HOME)
            terminal.wait_for("raise it")
            terminal.type(keys)
            eventually(lambda budget=budget: spend_of(person)["budget"] == budget)


def test_a_repositorys_file_only_tightens_a_budget(person):
    person.write({"config.toml": 'limits.budget = "5usd"\n'}, person.config)
    for theirs, result in (("9usd", "5usd"), ("none", "5usd"), ("1usd,2Mtokens", "1usd,2Mtokens")):
        person.write({".containment.toml": f'limits.budget = "{theirs}"\n'})
        settings = {row["key"]: row["value"] for row in person.json("explain")["settings"]}
        assert settings["limits.budget"] == result


def test_a_budget_says_when_it_has_no_provider_to_count(person, provider):
    assert "may limit nothing" not in person.sh("true", "--budget", "1usd").stderr
    del person.environment["ANTHROPIC_API_KEY"]
    assert "may limit nothing" in person.containment("run", "--budget", "1usd", "--", "true").stderr


def test_spellings_of_a_budget():
    good = {"$5": "5usd", ".50 USD": "0.5usd", "10usd": "10usd", "1.5M tokens, 2usd": "2usd,1500ktokens"}
    assert {text: str(parse_budget(text)) for text in good} == good
    for bad in ("", "5", "0usd", "-1usd", "5eur", "0.1tokens", "nanusd", "1usd,2usd", "2M"):
        with pytest.raises(ContainmentError, match="is not a budget"):
            parse_budget(bad)
