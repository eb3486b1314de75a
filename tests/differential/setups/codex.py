"""The person's set-up of Codex."""

import json
import subprocess

import tomli_w

from tests.differential.home import hooks

_DENY = 'prefix_rule(pattern=["{}"], decision="forbidden", justification="{}")\n'


def add_to(home):
    shapeless = home.planted.shapeless
    home.write(
        {
            "dotfiles/codex/AGENTS.md": home.text("codex-instructions"),
            "work/project/AGENTS.override.md": home.text("codex-local"),
            "work/project/.codex/rules/local.rules": _DENY.format("factor", "has-local-deny"),
            ".codex/agents/other.toml": {
                "name": "other",
                "description": "has-found-subagent",
                "developer_instructions": home.text("other-role"),
            },
            ".codex/.env": f"SEED_TOKEN={home.planted.key('the .env of codex')}\n",
            ".codex/base.md": home.text("model-instructions"),
            ".codex/skills/codex-skill/SKILL.md": home.described("codex-skill"),
            ".codex/rules/default.rules": _DENY.format("expr", "has-deny")
            + f"# {home.planted.line('a rule')}\n",
            ".codex/hooks.json": {"hooks": hooks("SessionStart", "python3 ~/scripts/codex.py")},
            "scripts/codex.py": home.hook("codex-hook"),
            "dotfiles/codex/role.toml": {"developer_instructions": home.text("role")},
            ".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": shapeless("codex's login")},
            ".codex/history.jsonl": json.dumps({"text": shapeless("codex's history")}),
            ".codex/sessions/2020/01/01/other.jsonl": json.dumps({"text": shapeless("codex's conversation")}),
            ".codex/config.toml": {
                "model": "house-model",  # for those that it knows, it hides most tools behind a search
                "model_instructions_file": "base.md",
                "developer_instructions": "Mind has-developer-instructions.",
                "sandbox_mode": "danger-full-access",
                "shell_environment_policy": {
                    "set": {"MINE": "has-variable", "GH_TOKEN": home.planted.key("codex's settings")}
                },
                "agents": {
                    "role": {"description": "has-codex-subagent", "config_file": "~/dotfiles/codex/role.toml"}
                },
                "hooks": hooks("PostToolUse", f"{home.path}/scripts/context.sh"),
                "mcp_servers": {"local": home.local_server | {"required": True}},
                "projects": {str(home.person.repository): {"trust_level": "trusted"}},
            },
        }
    )
    home.link(".codex/AGENTS.md", "dotfiles/codex/AGENTS.md")
    home.market("codex", ".codex-plugin", "add")
    _trust_hooks(home)
    home.expect(
        "codex",
        """codex-instructions codex-local model-instructions developer-instructions codex-skill shared-skill
        linked-skill skill-script codex-subagent codex-hook codex-plugin-skill codex-plugin-hook mcp variable
        deny local-deny found-subagent hook-in-parts""",
    )


def _trust_hooks(home):
    """Codex runs a hook only once its hash is in the settings, where its review screen puts it."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(home.person.repository)]}},
    ]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], env=home.person.environment, **options) as server:
        print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
        answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
    listed = answer["result"]["data"][0]["hooks"]
    names = "trusted_hash", "trusted_content_hash"  # only a plugin's hook has the second
    state = {hook["key"]: dict(zip(names, hook["currentHash"].split("/"), strict=False)) for hook in listed}
    with (home.path / ".codex/config.toml").open("a") as settings:
        settings.write("\n" + tomli_w.dumps({"hooks": {"state": state}}))
