"""Keys, named credentials and MCP servers, from inside a real sandbox."""

import base64
import json
import subprocess

import pytest

from tests.support.model import Model
from tests.support.servers import Authority, HttpServer, Reply

KEY = "realsecret-key"
STATUS = "curl -s -o /dev/null -w '%{http_code}\\n'"


@pytest.mark.both_users
def test_a_key_works_for_the_model_and_for_nothing_else(person, model):
    ask = f"{STATUS} -d '{{}}' -H"
    script = f"""
        {ask} "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/messages/count_tokens
        {ask} "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/files
        {ask} "x-api-key: $ANTHROPIC_API_KEY" https://api.openai.com/v1/responses
        {ask} "x-api-key: a-strangers-key" https://api.anthropic.com/v1/messages/count_tokens
        env
    """
    result = person.sh(script, *model.flags, env={"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": "other"})
    assert result.stdout.split()[:4] == ["200", "403", "403", "403"]
    assert (len(model.requests), model.keys) == (1, {KEY})
    assert "ANTHROPIC_API_KEY=" in result.stdout
    assert KEY not in result.stdout
    assert not any(KEY.encode() in file.read_bytes() for file in person.state.rglob("*") if file.is_file())


def test_a_local_model_is_reached_with_a_key_from_a_command(person, home):
    home({".config/containment/config.toml": f'[credentials.openai]\ncommand = ["echo", "{KEY}"]\n'})
    script = """curl -s -H "Authorization: Bearer $OPENAI_API_KEY" -d '{"model": "m"}' """
    script += "$OPENAI_BASE_URL/chat/completions"
    with Model(person.root, tls=False) as model:
        result = person.sh(script, env={"OPENAI_BASE_URL": f"http://localhost:{model.port}/v1"})
    assert "Fine." in result.stdout
    assert model.keys == {KEY}


def test_a_copied_hook_can_be_run(person, home):
    home({".config/containment/profiles/sh.toml": 'copy = ["hooks"]', "hooks/check": "#!/bin/sh\necho ran\n"})
    assert person.sh("~/hooks/check").stdout == "ran\n"


def github(folder, environment):
    """Serves an API and the repositories in `folder`, to the holder of the key."""
    basic = base64.b64encode(f"x-access-token:{KEY}".encode()).decode()

    def handle(request):
        if request.headers["authorization"] not in (f"token {KEY}", f"Basic {basic}"):
            return Reply(status=401, headers={"WWW-Authenticate": "Basic"})
        if request.headers["host"] == "api.github.com":
            return Reply.json({"login": "person"})
        path, _, query = request.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": folder, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "person"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": request.method}
        variables |= {"CONTENT_TYPE": request.headers["content-type"] or ""}
        printed = subprocess.check_output(
            ["git", "http-backend"], input=request.body, env=environment | variables
        )
        head, _, body = printed.partition(b"\r\n\r\n")
        return Reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    return handle


def test_github_works_for_its_api_and_a_push_only_while_granted(person):
    person.git("init", "-q", "--bare", person.root / "app.git")
    person.git("remote", "add", "origin", "https://github.com/app.git")
    script = f"""
        {STATUS} -H "Authorization: token $GH_TOKEN" https://api.github.com/user
        git push -q https://github.com/app.git HEAD:refs/heads/work
    """
    authority = Authority(person.root)
    with HttpServer(github(person.root, person.environment), tls=authority) as server:
        flags = (*server.allow("api.github.com"), "--resolve", server.pin("github.com"))
        person.environment |= authority.environment | {"GH_TOKEN": KEY}
        refused = person.sh(script, *flags, status=128)
        assert refused.stdout == "403\n"
        assert not any(request.headers["authorization"] for request in server.requests)
        assert person.sh(script, *flags, "--grant", "credential=github").stdout == "200\n"
    assert person.git("-C", person.root / "app.git", "rev-parse", "work") == person.git("rev-parse", "HEAD")


def test_a_rule_makes_a_remote_servers_writes_ask(person, home):
    profile = (
        '[[settings]]\nfile = "mcp.json"\nendpoints = [{ at = "*", url = ["url"], headers = "headers" }]'
    )
    home(
        {
            ".config/containment/profiles/sh.toml": profile,
            ".config/containment/config.toml": 'network.allow = [{ host = "mcp.test", tools = ["get_*"] }]',
            "mcp.json": {"tracker": {"url": "https://mcp.test/mcp", "headers": {"X-Token": KEY}}},
        }
    )
    script = "token=$(grep -o '[^\"]*placeholder' ~/mcp.json)\n"
    for tool in ("get_issue", "delete_issue"):
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}})
        script += f"{STATUS} -H \"X-Token: $token\" --json '{call}' https://mcp.test/mcp\n"
    authority = Authority(person.root)
    with HttpServer(tls=authority) as server:
        result = person.sh(script, "--resolve", server.pin("mcp.test"), env=authority.environment)
    assert result.stdout.split() == ["200", "403"]
    assert [request.headers["x-token"] for request in server.requests] == [KEY]
