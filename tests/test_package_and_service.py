"""The real Claude Code asks for a Debian package and a PostgreSQL service, and the project's tests pass."""

import pytest

from tests.packages.test_real_packages import offer_real_packages
from tests.support.engines import give_engine
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, eventually
from tests.support.repositories import AptRepository
from tests.support.services import POSTGRES_BIN, give_postgres, left_in
from tests.support.terminal import DOWN, HOME, YES, Terminal

CLAUDE = "claude", "--permission-mode", "default", "--allowedTools", "Bash"
PROJECT = {
    "compose.yaml": """
services:
  app:
    build: .
  db:
    image: localhost/postgres:1
    environment:
      POSTGRES_PASSWORD: ${PASSWORD:-test}
    ports: ["5433:5432"]
    healthcheck: {test: pg_isready -h localhost, interval: 1s}
""",
    "total.c": """
#include <stdio.h>
#include <cjson/cJSON.h>
int main(int count, char **words) { printf("%d", cJSON_Parse(words[1])->child->valueint); }
""",
    "test.sh": f"""
set -e
query() {{ PGPASSWORD=test {POSTGRES_BIN}/psql -U postgres -Atq "$@"; }}
gcc total.c -lcjson -o /tmp/total
query -h db -c 'create table if not exists runs (n int); insert into runs values (1)'
runs=$(query -h localhost -p 5433 -c 'select json_build_array(sum(n)) from runs')
echo "tests passed, run $(/tmp/total "$runs")"
""",
}


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_an_agent_gets_a_package_and_a_database_and_the_tests_pass(person, request):
    def answer(keys, last_line, yes):
        screen.wait_for("1 waiting")
        screen.command("a" + HOME + keys)
        screen.wait_for(last_line)
        screen.type(DOWN * 20 + yes)
        screen.wait_for_absence("1 waiting")

    person.commit(PROJECT)
    give_engine(person, request, "docker")
    give_postgres(person.engine)
    with Model(person.root) as model, AptRepository(person.root / "apt") as apt:
        offer_real_packages(apt, person, "libcjson")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
        with Terminal(person, "--name", "shop", *model.flags, *CLAUDE) as screen:
            eventually(lambda: person.states().get("shop") == "running")
            model.script(
                Shell("sh test.sh || sudo apt-get install -y libcjson-dev"),
                Shell("containment request package libcjson-dev && sh test.sh"),
                Shell("containment request service db --reason 'the tests need it' && sh test.sh"),
                "All is green.",
            )
            person.containment("send", "shop", "Run the tests")
            answer("9", "libcjson1", "y")
            answer("A", "POSTGRES_PASSWORD=test", YES)
            screen.wait_for("All is green.")
        for said in (
            "`package NAME`",
            "cJSON.h: No such file",
            "request package libcjson-dev",
            "passed, run 1",
        ):
            assert said in model.heard

        # A check has the session's package, and the project's service with no data.
        assert "passed, run 1" in person.containment("check", "shop", "--", "sh", "test.sh").stdout
        person.containment("stop", "shop")
        eventually(lambda: not left_in(person.engine))

    # With the repository gone, the session still has its package and its data.
    assert "passed, run 2" in person.containment("exec", "shop", "--", "sh", "test.sh").stdout
    eventually(lambda: not left_in(person.engine))
