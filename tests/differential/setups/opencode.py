"""The person's set-up of opencode."""

import json


def add_to(home):
    shapeless, folder = home.planted.shapeless, ".config/opencode"
    home.person.environment["OPENCODE_CONFIG"] = f"{home.path}/dotfiles/opencode/extra.json"
    needs = {"dependencies": {"@opencode-ai/plugin": "*", "words": "1.0.0"}}
    server = {
        "type": "local",
        "command": [home.local_server["command"], *home.local_server["args"]],
        "environment": home.local_server["env"] | {"SEED_TOKEN": "{file:~/.tokens/tracker}"},
    }
    home.write(
        {
            f"{folder}/AGENTS.md": home.text("opencode-instructions"),
            f"{folder}/config.json": {"permission": {"bash": {"expr *": "deny"}}},
            f"{folder}/opencode.jsonc": "// Mine\n"
            + json.dumps(
                {
                    "model": "anthropic/claude-sonnet-4-5",
                    "instructions": ["~/notes/opencode/*.md", "notes.local.md"],
                    "skills": {"paths": ["~/notes/skills"]},
                    "plugin": [f"file://{home.path}/scripts/plugin.js"],
                    "agent": {"build": {"prompt": "{file:./prompts/build.txt}"}},
                    "mcp": {"local": server},
                }
            ),
            ".tokens/tracker": shapeless("a token in a file of its own"),
            f"{folder}/prompts/build.txt": home.text("file-reference"),
            "notes/opencode/one.md": home.text("listed-instructions"),
            "notes/opencode/unlisted.txt": shapeless("beside listed instructions"),
            "notes/skills/named-skill/SKILL.md": home.described("named-skill"),
            "work/project/notes.local.md": home.text("opencode-local"),
            "dotfiles/opencode/extra.json": {
                "agent": {"extra": {"mode": "subagent", "description": "{file:extra.txt}"}}
            },
            "dotfiles/opencode/extra.txt": "has-named-settings",
            f"{folder}/skills/opencode-skill/SKILL.md": home.described("opencode-skill"),
            f"{folder}/agents/opencode-subagent.md": home.described("opencode-subagent", "mode: subagent"),
            f"{folder}/commands/go.md": "---\ndescription: Go\n---\n"
            + home.text("opencode-command", "!`~/scripts/status.sh`"),
            f"{folder}/tools/count.js": f'// {home.planted.line("custom tool")}\nimport word from "words"\n'
            'export default { description: word, args: {}, execute: async () => "1" }\n',
            f"{folder}/plugins/mine.js": _plugin(home, "opencode-plugin"),
            f"{folder}/tools/shared.js": 'import word from "../../../scripts/lib/word.js"\n'
            'export default { description: word, args: {}, execute: async () => "1" }\n',
            "scripts/lib/word.js": f"// {home.planted.line('a tool imports it')}\n"
            'export default "has-tool-import"\n',
            "scripts/plugin.js": _plugin(home, "named-plugin"),
            # As it leaves them once it has installed what tools and plugins import.
            f"{folder}/package.json": needs,
            f"{folder}/package-lock.json": {"packages": {"": needs}},
            f"{folder}/node_modules/words/package.json": {"name": "words", "version": "1.0.0"},
            f"{folder}/node_modules/words/index.js": 'module.exports = "has-custom-tool"\n',
            ".local/share/opencode/mcp-auth.json": {"a": {"tokens": shapeless("opencode's login")}},
            ".local/share/opencode/tool-output/1": shapeless("opencode's conversation"),
            ".local/state/opencode/prompt-history.jsonl": json.dumps(
                {"input": shapeless("opencode's history")}
            ),
        }
    )
    home.expect(
        "opencode",
        """opencode-instructions project listed-instructions opencode-local file-reference named-settings
        opencode-skill claude-skill shared-skill linked-skill named-skill skill-script opencode-subagent
        opencode-command custom-tool opencode-plugin named-plugin mcp tool-import command-output""",
    )


def _plugin(home, name):
    hook = f'"experimental.chat.system.transform": async (_, output) => output.system.push("has-{name}")'
    return f"// {home.planted.line(name)}\nexport const Plugin = async () => ({{ {hook} }})\n"
