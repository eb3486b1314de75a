"""The person's set-up of Gemini CLI."""

import json

from tests.differential.home import hooks


def add_to(home):
    shapeless = home.planted.shapeless
    home.person.environment["GEMINI_API_KEY"] = shapeless("GEMINI_API_KEY")
    tool = {"name": "found", "description": "has-discovered-tool"}
    deny = {"toolName": "run_shell_command", "decision": "deny", "priority": 500}
    home.write(
        {
            ".gemini/GEMINI.md": home.text(
                "gemini-instructions", "@./parts/one.md", f"@{home.path}/.gemini/parts/two.md"
            ),
            ".gemini/parts/one.md": home.text("gemini-import"),
            ".gemini/parts/two.md": home.text("gemini-absolute-import"),
            ".gemini/skills/gemini-skill/SKILL.md": home.described("gemini-skill"),
            ".gemini/agents/gemini-subagent.md": home.described("gemini-subagent"),
            ".gemini/commands/go.toml": {"prompt": home.text("gemini-command", "!{~/scripts/status.sh}")},
            ".gemini/policies/mine.toml": {
                "rule": [deny | {"commandPrefix": "expr", "denyMessage": "has-deny"}]
            },
            "dotfiles/policy.toml": {
                "rule": [deny | {"commandPrefix": "factor", "denyMessage": "has-named-deny"}]
            },
            ".gemini/projects.json": {"projects": {str(home.person.repository): "project"}},
            ".gemini/tmp/project/.project_root": str(home.person.repository),
            ".gemini/tmp/project/memory/MEMORY.md": home.text("gemini-memory"),
            "work/project/TEAM.local.md": home.text("named-local"),
            "scripts/discover.sh": f"#!/bin/sh\necho '{json.dumps([tool])}'\n",
            "scripts/gemini.py": home.hook("gemini-hook"),
            "work/project/.gemini/skills/local-skill/SKILL.md": home.described("local-skill"),
            ".gemini/.env": f"SEED_TOKEN={home.planted.key('the .env of gemini')}\n",
            ".gemini/mcp-oauth-tokens.json": json.dumps([{"token": shapeless("gemini's login")}]),
            ".gemini/tmp/other/chats/1.jsonl": json.dumps({"text": shapeless("gemini's conversation")}),
            ".gemini/trustedFolders.json": {str(home.path): "TRUST_FOLDER"},
            ".gemini/settings.json": {
                "model": {"name": "gemini-2.5-pro"},
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "context": {"fileName": ["GEMINI.md", "TEAM.local.md"]},
                "tools": {"discoveryCommand": f"{home.path}/scripts/discover.sh", "callCommand": "true"},
                "policyPaths": [f"{home.path}/.gemini/policies", f"{home.path}/dotfiles/policy.toml"],
                "hooks": hooks("BeforeAgent", "$HOME/scripts/gemini.py")
                | hooks("AfterTool", "~/scripts/context.sh"),
                "mcpServers": {"local": home.local_server},
            },
        }
    )
    for way in ("install", "link"):
        name = f"{way}ed-extension"
        home.write(
            {
                f"{name}/gemini-extension.json": {"name": name, "version": "1.0.0"},
                f"{name}/GEMINI.md": home.text(name),
                f"{name}/skills/{name}-skill/SKILL.md": home.described(f"{name}-skill"),
                f"{name}/hooks/hooks.json": {"hooks": hooks("AfterTool", "${extensionPath}/hooks/tool.py")},
                f"{name}/hooks/tool.py": home.hook(f"{name}-hook"),
                f"{name}/.env": f"SEED={shapeless(f'.env in the {name}')}\n",
            }
        )
        home.person.call("gemini", "extensions", way, home.path / name, "--consent")
    home.expect(
        "gemini",
        """gemini-instructions gemini-import gemini-absolute-import project project-import gemini-skill
        shared-skill linked-skill local-skill skill-script gemini-subagent gemini-command gemini-hook mcp deny
        named-deny installed-extension installed-extension-skill installed-extension-hook linked-extension
        linked-extension-skill linked-extension-hook gemini-memory named-local discovered-tool hook-in-parts
        command-output""",
    )
