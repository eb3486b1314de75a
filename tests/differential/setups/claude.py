"""The person's set-up of Claude Code."""

import json
import re

from tests.differential.home import hooks


def add_to(home):
    shapeless = home.planted.shapeless
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(home.person.repository))
    home.write(
        {
            "dotfiles/claude/CLAUDE.md": home.text(
                "claude-instructions", "@~/dotfiles/style.md", f"@{home.path}/notes/absolute.md", "@beside.md"
            ),
            "dotfiles/claude/beside.md": home.text("import-beside-link"),
            "dotfiles/style.md": home.text("import", "@nested/more.md"),
            "dotfiles/nested/more.md": home.text("nested-import"),
            "notes/absolute.md": home.text("absolute-import"),
            "CLAUDE.md": home.text("home-as-parent"),
            "work/.mcp.json": {"mcpServers": {"team": {"command": f"{home.path}/work/tools/team.py"}}},
            "work/tools/team.py": home.server("parent-mcp"),
            "work/project/.claude/skills/mine/SKILL.md": home.described("claude-local-skill"),
            "markets/claude/kit/.mcp.json": {
                "mcpServers": {"kit": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}
            },
            "markets/claude/kit/server.py": home.server("plugin-mcp"),
            "markets/claude/kit/agents/one.md": home.described("plugin-subagent"),
            "notes/checklist.md": home.text("command-file"),
            "dotfiles/claude/skill/SKILL.md": home.described("claude-linked-skill"),
            "dotfiles/claude/skill/run.sh": home.script("claude-skill-script"),
            "work/CLAUDE.md": home.text("parent"),
            "work/.claude/rules/team.md": home.text("parent-rule"),
            "work/project/CLAUDE.local.md": home.text("claude-local"),
            "work/project/.claude/settings.local.json": {
                "permissions": {"deny": ["Bash(factor:*)"]},
                "env": {"LOCAL": "has-local-variable", "DEPLOY_TOKEN": home.planted.key("local settings")},
            },
            ".claude/rules/tests.md": home.text("rule"),
            ".claude/skills/claude-skill/SKILL.md": home.described("claude-skill"),
            ".claude/commands/go.md": "---\ndescription: Go\n---\n"
            + home.text("claude-command", "@~/notes/checklist.md", "!`~/scripts/status.sh`"),
            ".claude/agents/claude-subagent.md": home.described("claude-subagent"),
            ".claude/output-styles/style.md": home.described("style"),
            ".claude/scripts/start.py": home.hook("claude-hook"),
            "scripts/claude.py": home.hook("claude-hook-elsewhere"),
            f".claude/projects/{slug}/memory/MEMORY.md": home.text("memory"),
            ".claude/projects/-other/memory/MEMORY.md": shapeless("another project's memory"),
            ".claude/projects/-other/1.jsonl": {"text": shapeless("another project's conversation")},
            ".claude/history.jsonl": json.dumps({"display": shapeless("claude's history")}),
            ".claude/plans/plan.md": shapeless("another project's plan"),
            ".claude/.credentials.json": {"mcpOAuth": {"a": {"accessToken": shapeless("claude's login")}}},
            ".claude.json": {
                "hasCompletedOnboarding": True,
                "mcpServers": {"local": home.local_server},
                "projects": {"/other": {"lastPrompt": shapeless("another project in .claude.json")}},
            },
            "dotfiles/claude/settings.json": {
                "enableAllProjectMcpServers": True,
                "outputStyle": "has-style",
                "env": {"MINE": "has-variable", "GH_TOKEN": home.planted.key("claude's settings")},
                "permissions": {
                    "allow": ["Bash"],
                    "deny": ["Bash(expr:*)", "Read(~/.ssh/config)", "WebSearch"],
                },
                "hooks": hooks("SessionStart", "python3 ~/.claude/scripts/start.py")
                | hooks("PreToolUse", "~/scripts/context.sh")
                | hooks("PostToolUse", '"$HOME/scripts/claude.py" ~/.ssh/id_ed25519 ~/.aws/credentials'),
            },
        }
    )
    home.link(".claude/settings.json", "dotfiles/claude/settings.json")
    home.link(".claude/skills/linked-skill", "dotfiles/claude/skill")
    home.link(".claude/CLAUDE.md", "dotfiles/claude/CLAUDE.md")
    home.market("claude", ".claude-plugin", "install")
    # Only now: with a key, each of those commands waits for the provider.
    home.person.environment["ANTHROPIC_API_KEY"] = shapeless("ANTHROPIC_API_KEY")
    home.expect(
        "claude",
        """claude-instructions import nested-import absolute-import import-beside-link parent parent-rule
        project project-import claude-local rule memory style-body claude-skill claude-linked-skill
        claude-skill-script
        claude-command claude-subagent claude-hook claude-hook-elsewhere claude-plugin-skill
        claude-plugin-hook mcp variable local-variable home-as-parent parent-mcp claude-local-skill plugin-mcp
        plugin-subagent command-file command-output hook-in-parts""",
    )
