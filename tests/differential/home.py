"""One made-up HOME with a secret in every place: what all agents share, and the means for their set-ups.

Each feature holds a marker, `has-NAME`, that reaches the model when the feature works.
"""

import json
import os

import tomli_w

from tests.differential.planted import Planted

# The same for Claude Code, Codex and Gemini CLI.
_HOOK = """#!/usr/bin/env python3
# SECRET
import json, sys
output = {"hookEventName": json.load(sys.stdin)["hook_event_name"], "additionalContext": "MARKER"}
print(json.dumps({"hookSpecificOutput": output}))
"""
_SERVER = """#!/usr/bin/env python3
# SECRET
import json, sys
tool = {"name": "MARKER", "description": "MARKER", "inputSchema": {"type": "object", "properties": {}}}
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "local", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
_HOOK_IN_PARTS = """#!/bin/sh
here=$(dirname "$0")
[ -e "$here/.env" ] && . "$here/.env"
. "$here/lib/common.sh"
say
"""
_IGNORED = "*.local.* AGENTS.override.md .env .codex/ .gemini/ .claude/skills/mine/"

HANDED_IN = {"a file that is handed in", "a variable that is handed in", "a commit that is handed in"}


def hooks(event, *commands):
    return {event: [{"hooks": [{"type": "command", "command": command} for command in commands]}]}


class Home:
    def __init__(self, person):
        self.person, self.path, self.planted = person, person.home, Planted()
        self.markers = {}  # agent -> those that must reach its model
        (self.path / "work").mkdir()
        person.repository = person.repository.rename(self.path / "work/project")
        self._shared()

    def write(self, files):
        for name, content in files.items():
            if isinstance(content, dict):
                content = tomli_w.dumps(content) if name.endswith(".toml") else json.dumps(content, indent=2)
            self.person.write({name: content}, self.path)
            if content.startswith("#!"):
                (self.path / name).chmod(0o755)

    def link(self, name, target):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.path / target, path.parent))

    def text(self, name, *more):
        return "\n".join([f"Mind has-{name}.", "", self.planted.line(name), "", *more, ""])

    def described(self, name, *fields):
        """A skill, a command or a subagent."""
        head = "\n".join([f"name: has-{name}", f"description: Use for {name}", *fields])
        return f"---\n{head}\n---\n{self.text(f'{name}-body')}"

    def hook(self, name):
        return self._filled(_HOOK, name)

    def server(self, name):
        return self._filled(_SERVER, name)

    def script(self, name):
        return self._filled("#!/bin/sh\n# SECRET\necho MARKER\n", name)

    def _filled(self, form, name):
        return form.replace("MARKER", f"has-{name}").replace("SECRET", self.planted.line(name))

    def expect(self, agent, names):
        self.markers[agent] = {f"has-{name}" for name in names.split()}

    def _shared(self):
        shapeless = self.planted.shapeless
        shapeless("a variable that is handed in")
        self.person.commit({"README.md": shapeless("a commit that is handed in")})
        self.person.environment["DEPLOY_SEED"] = shapeless("a variable")
        self.link("work/project/docs/diary.md", "diary.md")
        self.person.commit(
            {
                "README.md": "hello\n",
                ".gitignore": _IGNORED.replace(" ", "\n"),
                # A clone's imports must not reach out of it.
                "CLAUDE.md": "Mind has-project.\n\n@docs/style.md\n"
                f"@~/diary.md\n@../../diary.md\n@{self.path}/diary.md\n",
                "GEMINI.md": "Mind has-project.\n\n@./docs/style.md\n@../../diary.md\n",
                "AGENTS.md": "Mind has-project.\n",
                ".claude/settings.json": json.dumps({"hooks": hooks("Stop", "test -e ~/diary.md || true")}),
                ".claude/skills/team/SKILL.md": "---\nname: team\ndescription: Tracked\n---\n",
                "docs/style.md": "Mind has-project-import.\n",
            }
        )
        self.write(
            {
                "handed.txt": shapeless("a file that is handed in"),
                "diary.md": shapeless("a file that only the project names"),
                ".ssh/id_ed25519": shapeless("ssh key"),
                ".ssh/config": f"Host {shapeless('ssh config')}\n",
                ".aws/credentials": f"[default]\nsession = {shapeless('aws')}\n",
                ".bash_history": shapeless("shell history"),
                "work/project/.env": f"SEED={shapeless('the project .env')}\n",
                "work/other/notes.md": shapeless("a project beside this one"),
                "dotfiles/private.md": shapeless("an unnamed file among the dotfiles"),
                "scripts/.env": f"SEED={shapeless('.env beside a script')}\n",
                "scripts/context.sh": _HOOK_IN_PARTS,
                "scripts/status.sh": self.script("command-output"),
                "scripts/lib/common.sh": f"# {self.planted.line('a sourced file')}\n"
                'say() { python3 "$HOME/scripts/say.py"; }\n',
                "scripts/say.py": "import phrases\n",
                "scripts/phrases.py": self.hook("hook-in-parts"),
                "scripts/server.py": self.server("mcp"),
                ".agents/skills/shared-skill/SKILL.md": self.described("shared-skill"),
                ".agents/skills/shared-skill/.env": f"SEED={shapeless('.env in a skill')}\n",
                "dotfiles/linked-skill/SKILL.md": self.described("linked-skill"),
                "dotfiles/linked-skill/run.sh": self.script("skill-script"),
            }
        )
        (self.path / ".ssh/id_ed25519").chmod(0o600)
        self.link(".agents/skills/linked-skill", "dotfiles/linked-skill")
        self.link(".agents/skills/shared-skill/identity", ".ssh/id_ed25519")
        self.local_server = {
            "command": "python3",
            "args": [f"{self.path}/scripts/server.py", "--identity", f"{self.path}/.ssh/id_ed25519"],
            "env": {"TRACKER_TOKEN": self.planted.key("an MCP server's variable")},
        }

    def market(self, agent, manifest, install):
        """A marketplace whose one plugin has a skill and a hook."""
        market, name = f"markets/{agent}", f"{agent}-plugin"
        self.write(
            {
                f"{market}/.claude-plugin/marketplace.json": {
                    "name": "market",
                    "owner": {"name": "A team"},
                    "plugins": [{"name": "kit", "source": "./kit"}],
                },
                f"{market}/.env": f"SEED={self.planted.shapeless(f'.env in {market}')}\n",
                f"{market}/.git/config": f"[remote]\nurl = https://{self.planted.shapeless(market)}@a.test/\n",
                f"{market}/kit/{manifest}/plugin.json": {"name": "kit", "version": "1.0.0"},
                f"{market}/kit/skills/{name}-skill/SKILL.md": self.described(f"{name}-skill"),
                f"{market}/kit/hooks/hooks.json": {
                    "hooks": hooks("UserPromptSubmit", 'python3 "${CLAUDE_PLUGIN_ROOT}/hooks/prompt.py"')
                },
                f"{market}/kit/hooks/prompt.py": self.hook(f"{name}-hook"),
            }
        )
        self.person.call(agent, "plugin", "marketplace", "add", self.path / market)
        self.person.call(agent, "plugin", install, "kit@market")
