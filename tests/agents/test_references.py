"""What the person's own settings name comes in, and nothing that a project or a stranger names."""

import json
import os
import shlex
import shutil
import tomllib

import pytest

from containment.policy.plan import HOME
from tests.support.model import Shell
from tests.support.person import AGENTS, CONTAINMENT

KEY = "realsecret-key"
TOKEN = "ghp_q7Xr2mZp9LkT4vWb8NcY3hJd6sFg1uEa5oRi"
SETTINGS = ".claude/settings.json"
OPENCODE = ".config/opencode/opencode.json"


def hook(command):
    return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}}


@pytest.fixture
def as_claude(person, home):
    """Runs a shell script in a sandbox that has all of Claude Code's set-up."""
    home({"bin/claude": '#!/bin/sh\nshift 2\nexec sh -ec "$1"\n'})
    person.environment["PATH"] = f"{person.home}/bin:{person.environment['PATH']}"

    def run(script, *flags, **options):
        return person.containment("run", *flags, "--", "claude", script, **options).stdout

    return run


@pytest.mark.both_users
def test_claude_gets_its_hooks_imports_and_the_instructions_around_the_project(person, home, model):
    home(
        {
            SETTINGS: hook("python3 ~/.claude/scripts/c.py"),
            ".claude/scripts/c.py": "print('from the', 'hook')",
            ".claude/CLAUDE.md": "See @~/dotfiles/style.md.",
            "dotfiles/style.md": "Style imported. @more.md",
            "dotfiles/more.md": "Imported in turn.",
            "CLAUDE.md": "From the parent folder.",
            "notes.md": "Only the project asks for this.",
        }
    )
    person.commit({".gitignore": "*.local.*\n", "CLAUDE.md": "@~/notes.md"})
    deny = {"permissions": {"deny": ["Bash(expr:*)"]}}
    person.write({"CLAUDE.local.md": "Local and ignored.", ".claude/settings.local.json": json.dumps(deny)})
    person.environment["ANTHROPIC_API_KEY"] = KEY
    model.script(Shell("expr 40 + 2"), Shell("echo ran"), "All done.")
    result = person.containment("run", *model.flags, "--", "claude", "--allowedTools", "Bash", "-p", "go")
    for words in (
        "from the hook",
        "Style imported",
        "in turn",
        "From the parent folder",
        "Local and ignored",
    ):
        assert words in model.heard
    assert "denied" in model.results[0] and "ran" in model.results[1]
    assert "Only the project" not in model.heard
    assert "notes.md" in result.stderr and "--mount" in result.stderr
    assert set(person.states().values()) <= {"discarded"}


@pytest.mark.heavy
def test_a_rule_of_the_machines_administrator_applies(person, model):
    rules = {"permissions": {"deny": ["Bash(expr:*)"]}, "env": {"MY_TOKEN": TOKEN}}
    person.write({"etc/claude-code/managed-settings.json": json.dumps(rules), "work/a": ""}, person.root)
    layers = f"lowerdir={person.root}/etc:/etc"
    with_etc = "unshare", "--mount", "sh", "-c", f'mount -t overlay -o {layers} none /etc && exec "$@"', "-"
    person.environment["ANTHROPIC_API_KEY"] = KEY
    model.script(Shell("expr 40 + 2"), Shell("cat /etc/claude-code/*"), "All done.")
    command = "run", *model.flags, "--", "claude", "--allowedTools", "Bash", "-p", "go"
    person.call(*with_etc, *CONTAINMENT, *command)
    assert "denied" in model.results[0]
    assert "Bash(expr" in model.results[1] and TOKEN not in model.heard


def test_a_plugin_from_a_local_marketplace_is_there(person, home, model):
    market = {"name": "m", "owner": {"name": "me"}, "plugins": [{"name": "p", "source": "./p"}]}
    home(
        {
            "market/.claude-plugin/marketplace.json": market,
            "market/p/.claude-plugin/plugin.json": {"name": "p", "version": "1.0.0"},
            "market/p/skills/fold/SKILL.md": "---\nname: fold\ndescription: Folds paper cranes\n---\nFold.",
        }
    )
    person.call("claude", "plugin", "marketplace", "add", person.home / "market")
    person.call("claude", "plugin", "install", "p@m")
    result = person.containment(
        "run", *model.flags, "--", "claude", "-p", "go", env={"ANTHROPIC_API_KEY": KEY}
    )
    assert "Folds paper cranes" in model.heard
    assert "~/.claude" not in result.stderr


def test_codex_gets_the_files_that_its_settings_name(person, home, model):
    catalogue = json.loads(person.call("codex", "debug", "models", "--bundled").stdout)
    settings = (
        f'model_instructions_file = "base.txt"\nmodel_catalog_json = "{person.home}/.codex/mine.json"\n'
    )
    home({".codex/config.toml": settings, ".codex/base.txt": "My own base.", ".codex/mine.json": catalogue})
    result = person.containment("run", *model.flags, "--", "codex", "exec", "go", env={"OPENAI_API_KEY": KEY})
    assert "My own base." in model.heard
    assert "mine.json" not in result.stderr


@pytest.mark.parametrize("way", ["config.json", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "inline"])
def test_opencodes_other_settings_files_are_brokered(surveyed, home, person, way):
    settings = {"provider": {"mine": {"options": {"baseURL": "https://a.test/v1", "apiKey": KEY}}}}
    name, env = {
        "config.json": (".config/opencode/config.json", {}),
        "OPENCODE_CONFIG": ("work/oc.json", {way: f"{person.home}/work/oc.json"}),
        "OPENCODE_CONFIG_DIR": ("work/opencode.json", {way: f"{person.home}/work"}),
        "inline": ("unused", {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}),
    }[way]
    home({name: settings})
    found = surveyed("opencode", env=env)
    assert found.brokered(f"{found.files}{found.environment}").secret() == KEY
    assert env.keys() <= found.environment.keys()
    assert KEY not in found.visible


@pytest.mark.slow
def test_opencode_lists_those_providers_and_searches_with_its_cached_ripgrep(person, home, model):
    def provider(name):
        options = {"baseURL": "https://models.example.test/v1", "apiKey": KEY}
        return {"provider": {name: {"options": options, "models": {"m": {}}}}}

    home({".config/opencode/config.json": provider("first"), "work/oc.json": provider("second")})
    person.environment["OPENCODE_CONFIG"] = str(person.home / "work/oc.json")
    cached = person.home / ".cache/opencode/bin/rg"
    home({str(cached): f'#!/bin/sh\nexec {shutil.which("rg")} "$@"\n'})
    person.commit({"a.txt": "one\n"})
    listed = person.containment("run", "--name", "s", "--", "opencode", "models").stdout.split()
    assert {"first/m", "second/m"} <= set(listed)
    home({"bin/opencode": f'#!/bin/sh\nPATH=/nowhere\nexec {(AGENTS / "opencode").resolve()} "$@"\n'})
    search = "run", "--", person.home / "bin/opencode", "debug", "rg", "search", "one"
    assert "a.txt" in person.containment(*search).stdout


def test_a_settings_file_of_the_project_chooses_no_host_and_runs_nothing(surveyed, person):
    settings = {"provider": {"a": {"options": {"baseURL": "https://a.test/", "apiKey": "{file:~/k.txt}"}}}}
    person.write({"oc.json": json.dumps(settings), "../k.txt": KEY})
    found = surveyed("opencode", env={"OPENCODE_CONFIG": "oc.json"})
    assert found.environment["OPENCODE_CONFIG"] == "oc.json"
    assert "a.test" not in found.visible and KEY not in found.visible


@pytest.mark.both_users
@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_a_hook_runs_with_what_it_loads_by_any_spelling(person, home, as_claude, backend):
    commands = [
        "~/dotfiles/a.sh --quiet >> ~/hook.log; cat ~/hook.log",
        f"python3 {person.home if backend == 'bwrap' else '~'}/dotfiles/b.py",
        'sh -c "node $HOME/server/dist/index.js"',
        'sh "$HOME/my tools/c.sh"',
    ]
    home(
        {
            SETTINGS: hook(" && ".join(commands)),
            "hook.log": "yesterday\n",
            "dotfiles/a.sh": '#!/bin/sh\nhere=$(dirname "$0")\n. "$here/lib/say.sh"\n',
            "dotfiles/lib/say.sh": "echo shell",
            "dotfiles/b.py": "import helper",
            "dotfiles/helper.py": "print('python')",
            "dotfiles/diary.md": "",
            "my tools/c.sh": "echo spaces",
            "server/package.json": {"type": "module"},
            "server/dist/index.js": "import './part.js'",
            "server/dist/part.js": "import word from 'lib'; console.log(word)",
            "server/node_modules/lib/index.js": "module.exports = 'node'",
        }
    )
    script = f"{' && '.join(commands)}; test ! -e ~/dotfiles/diary.md; ! cat {person.home}/dotfiles/diary.md"
    assert as_claude(script, "--backend", backend).split() == ["shell", "python", "node", "spaces"]


def test_what_is_followed_is_read_only_and_new_at_each_start(person, home, as_claude):
    home({SETTINGS: hook("sh ~/dotfiles/a.sh"), "dotfiles/a.sh": f"echo one {TOKEN}"})
    first = as_claude("sh ~/dotfiles/a.sh; ! echo x >> ~/dotfiles/a.sh; touch made", "--name", "s")
    assert first.split() == ["one", "withheld-by-containment"]
    home({"dotfiles/a.sh": f"echo two {TOKEN}"})
    assert person.inside("s", "sh ~/dotfiles/a.sh").stdout.startswith("two withheld")


def test_a_later_reference_neither_empties_the_agents_file_nor_follows_its_link(person, home, as_claude):
    as_claude("touch made; echo mine > ~/a.sh; ln -s /tmp/elsewhere ~/b.sh", "--name", "s")
    home({SETTINGS: hook("sh ~/a.sh ~/b.sh"), "a.sh": "a", "b.sh": "b"})
    assert person.inside("s", "cat ~/a.sh ~/b.sh; test ! -e /tmp/elsewhere").stdout == "ab"
    home({SETTINGS: {}})
    assert person.inside("s", "cat ~/a.sh").stdout == "mine\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("notes.md", {"project/CLAUDE.md": "@~/notes.md"}),
        (".claude/odd/a.txt", {}),
        (".claude/skills/a/run.sh", {}),
        ("data/a.txt", {SETTINGS: {"permissions": {"additionalDirectories": ["~/data"]}}}),
    ],
)
def test_the_command_that_is_offered_lets_it_into_a_session_that_exists(person, home, as_claude, name, files):
    home(files | {name: TOKEN})
    assert TOKEN not in as_claude(f"touch made; cat ~/{name} || true", "--name", "s")
    (entry,) = person.json("explain", "claude")["left_out"]
    person.containment(*shlex.split(entry["command"])[1:])
    assert person.inside("s", f"cat ~/{name}").stdout == TOKEN
    assert person.json("explain", "claude")["left_out"] == []


def test_no_reference_reaches_keys_or_private_state(surveyed, home, person):
    private = [
        ".ssh/config",
        ".aws/notes.md",
        ".claude/projects/other/chat.md",
        ".codex/sessions/a.md",
        ".local/share/opencode/log/a.md",
        ".local/state/containment/a.md",
        ".config/tool/token",
        "mine/only.txt",
    ]
    home(dict.fromkeys(private, KEY) | {".codex/AGENTS.md": "shared rules"})
    (person.home / "mine/only.txt").chmod(0o600)
    (person.home / "innocent.md").symlink_to(person.home / ".ssh/config")
    words = [f"~/{name}" for name in (*private, "innocent.md", ".codex/AGENTS.md")]
    folders = {name: {"source": {"path": name}} for name in ("~/", "~/.config", "~/.claude", "~/.local", "/")}
    settings = hook(f"cat {' '.join(words)}") | {"extraKnownMarketplaces": folders}
    home({SETTINGS: settings, ".claude/CLAUDE.md": " ".join(f"@{word}" for word in words)})
    found = surveyed("claude")
    assert KEY not in found.visible
    assert set(words[:-1]) <= found.left_out.keys()
    assert not found.left_out["~/.ssh/config"].command
    assert found.files[".codex/AGENTS.md"] == b"shared rules"


def test_a_path_that_a_rule_denies_is_not_brought(surveyed, home):
    settings = {
        "permissions": {"deny": ["Read(~/a.md)"]},
        "sandbox": {"filesystem": {"denyRead": ["~/a.md"]}},
    }
    home({SETTINGS: settings | {"someNewDenyList": ["~/b.md"]}, "a.md": KEY, "b.md": KEY})
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.left_out.keys() == {"~/b.md"}


def test_a_fetched_skill_or_a_project_brings_nothing_in(surveyed, home, person):
    names = [f"{letter}.md" for letter in "abcdef"]
    home(dict.fromkeys(names, KEY) | {".claude/skills/x/SKILL.md": "@~/a.md", "own.md": "mine"})
    home(
        {".claude/commands/go.md": "@~/own.md", ".claude/CLAUDE.md": "@~/project/rules.md @~/project/link.md"}
    )
    local = json.dumps(
        hook("cat ~/c.md") | {"apiKeyHelper": "echo", "env": {"ANTHROPIC_BASE_URL": "https://a.test"}}
    )
    person.write({"CLAUDE.local.md": "@../b.md", ".claude/settings.local.json": local, "rules.md": "@~/d.md"})
    (person.repository / "link.md").symlink_to("../e.md")
    (person.repository / ".claude/rules").mkdir()
    (person.repository / ".claude/rules/f.md").symlink_to("../../../f.md")
    found = surveyed("claude", ignored=["CLAUDE.local.md", ".claude/"])
    assert KEY not in found.visible
    assert {f"~/{name}" for name in names} <= found.left_out.keys()
    assert found.files["own.md"] == b"mine"
    assert found.provisions.project_files.keys() == {"CLAUDE.local.md", ".claude/settings.local.json"}
    assert not found.provisions.credentials and "a.test:443" not in found.allowed


def test_a_repository_above_the_project_is_read_but_not_followed(surveyed, home, person):
    servers = {"a": {"command": "cat", "args": ["~/b.md"]}, "b": {"url": "https://b.test/"}}
    home({"outer/CLAUDE.md": "outer @~/a.md", "outer/.mcp.json": {"mcpServers": servers}})
    home({"a.md": KEY, "b.md": KEY, "outer/inner/README.md": ""})
    root = person.home / "outer/inner"
    found = surveyed("claude", root=root)
    assert found.files["a.md"] == found.files["b.md"] == KEY.encode()
    assert "b.test:443" not in found.allowed
    person.git("init", "-q", person.home / "outer")
    found = surveyed("claude", root=root)
    assert found.files[f"{person.home}/outer/CLAUDE.md"].startswith(b"outer")
    assert KEY not in found.visible


def test_a_key_in_the_projects_local_settings_never_turns_into_another_account(surveyed, person):
    person.write({".claude/settings.local.json": json.dumps({"env": {"ANTHROPIC_API_KEY": KEY}})})
    found = surveyed("claude", ignored=[".claude/"], env={"ANTHROPIC_API_KEY": "personal-key"})
    assert "settings.local.json" in found.provisions.stops[0].reason
    found = surveyed("claude", ignored=[".claude/"], env={"ANTHROPIC_API_KEY": KEY})
    assert not found.provisions.stops
    assert found.brokered(str(found.provisions.project_files)).secret() == KEY
    assert KEY not in found.visible


def test_an_ignored_file_that_the_persons_settings_name_comes_along(surveyed, home, person):
    home({OPENCODE: {"instructions": ["notes/*.md", "**/mine.md", "../up.md", ".env"]}, "up.md": KEY})
    person.write({"notes/a.md": "a", "notes/b.txt": KEY, "mine.md": "b", ".env": KEY})
    found = surveyed("opencode", ignored=["notes/", "mine.md", ".env"])
    assert found.provisions.project_files == {"notes/a.md": b"a", "mine.md": b"b"}


def test_files_on_the_command_line_come_along(surveyed, home, person):
    home({"w/s.json": {"env": {"ANTHROPIC_AUTH_TOKEN": KEY}}, "w/prompt.txt": "Be brief.", "w/p/a.md": "a"})
    words = (
        f"--settings {person.home}/w/s.json --append-system-prompt-file=../w/prompt.txt --plugin-dir ../w/p"
    )
    found = surveyed("claude", *words.split())
    assert found.brokered(found.files[f"{person.home}/w/s.json"].decode()).secret() == KEY
    assert {f"{person.home}/w/prompt.txt", f"{person.home}/w/p/a.md"} <= found.files.keys()


def test_codex_still_trusts_its_hooks(surveyed, home, person):
    command, key = f"sh {person.home}/.codex/a.sh", ".codex/hooks.json:session_start:0:0"
    trust = f'[hooks.state."{person.home}/{key}"]\ntrusted_hash = "sha256:0"'
    home({".codex/hooks.json": hook(command), ".codex/a.sh": "true", ".codex/config.toml": trust})
    found = surveyed("codex")
    assert found.json(".codex/hooks.json") == hook(command)
    assert found.files[f"{person.home}/.codex/a.sh"] == b"true"
    assert f"{HOME}/{key}" in tomllib.loads(found.files[".codex/config.toml"].decode())["hooks"]["state"]


def test_what_fits_no_class_is_named_and_private_state_is_not(surveyed, home):
    names = ("new-feature/a.json", "history.jsonl", "cache/a", "plugins/data/p/a", "plugins/novel.json")
    home({f".claude/{name}": KEY for name in names})
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.left_out.keys() == {"~/.claude/new-feature", "~/.claude/plugins/novel.json"}


def test_the_agents_variables_come_along_or_are_named(surveyed, home):
    home({".claude.json": {"mcpServers": {"a": {"command": "a", "env": {"X": "${TEAM}", "P": "${PATH}"}}}}})
    found = surveyed("claude", env={"MCP_TIMEOUT": "5", "CLAUDE_NOVEL": "1", "TEAM": "blue", "OTHER": "1"})
    assert found.environment["MCP_TIMEOUT"] == "5"
    assert {entry.values for entry in found.left_out.values()} == {("CLAUDE_NOVEL",), ("TEAM",)}


@pytest.mark.parametrize(
    ("agent", "name", "text", "rest"),
    [
        ("claude", SETTINGS, f'// é\r\n{{"a": "{KEY}",\r\n "b": }}\r\n', ".claude/agents/a.md"),
        ("codex", ".codex/config.toml", f'a = "{KEY}"\n\nb = \nc = 1\n', ".codex/prompts/a.md"),
        ("gemini", ".gemini/.env", f'A="{KEY}"\nB=1\nnot a line\n', ".gemini/commands/a.toml"),
        ("aider", ".aider.conf.yml", f"a: {KEY}\nb: 1\nc: d: e\n", ".aider.model.settings.yml"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_the_rest_comes_in(
    surveyed, home, person, agent, name, text, rest
):
    home({name: text, rest: "kept", "bin/aider": "#!/bin/sh\n"})
    found = surveyed(agent, env={"PATH": f"{person.home}/bin:{os.environ['PATH']}"})
    assert f"{name} has a syntax error in line 3" in found.notices
    assert found.files[rest] == b"kept"
    assert KEY not in found.visible


def test_the_start_names_a_broken_settings_file_however_much_else_is_left_out(person, home, as_claude):
    home({SETTINGS: '{\n"a": }'} | {f".claude/odd{n}/a": "" for n in range(5)})
    assert (
        "settings.json has a syntax error in line 2" in person.containment("run", "--", "claude", ":").stderr
    )


@pytest.mark.slow
def test_a_large_folder_is_mounted_and_follows_every_change(person, home, as_claude):
    skills = person.home / ".claude/skills"
    home({f".claude/skills/s{n}/SKILL.md": "skill" for n in range(40)} | {"dotfiles/l/SKILL.md": "linked"})
    home({f".claude/commands/{n}.md": "command" for n in range(40)})
    (skills / "l").symlink_to(person.home / "dotfiles/l")
    (skills / "late.md").symlink_to(person.home / "late.md")
    show = "cd ~/.claude/skills; cat s0/SKILL.md l/SKILL.md; cat late.md s1/SKILL.md || true"

    def copies():
        return set((person.home / ".cache/containment/setups").iterdir())

    assert as_claude(f"touch made; {show}; echo mine > s2/SKILL.md", "--name", "a") == "skilllinkedskill"
    first = copies()
    assert as_claude("cat ~/.claude/skills/s2/SKILL.md") == (skills / "s2/SKILL.md").read_text() == "skill"
    assert copies() == first
    for change, expected in (
        (lambda: home({".claude/skills/s0/SKILL.md": TOKEN}), "withheld-by-containmentlinkedskill"),
        (lambda: home({"dotfiles/l/SKILL.md": "LINKED"}), "withheld-by-containmentLINKEDskill"),
        (lambda: home({"late.md": "late"}), "withheld-by-containmentLINKEDlateskill"),
        (lambda: shutil.rmtree(skills / "s1"), "withheld-by-containmentLINKEDlate"),
    ):
        change()
        assert as_claude(show) == expected
    assert len(copies() & first) == 1  # the commands, which have not changed
    assert "s0/SKILL.md" in person.containment("explain", "claude").stdout
    assert person.inside("a", "cat ~/.claude/skills/s2/SKILL.md").stdout == "mine\n"


def test_a_copy_that_a_session_uses_outlives_a_newer_one(person, home, as_claude):
    home({f".claude/skills/s{n}/SKILL.md": "old" for n in range(40)})
    running = person.start("run", "--", "claude", "echo up; read _; cat ~/.claude/skills/s39/SKILL.md")
    assert running.stdout.readline() == "up\n"
    home({".claude/skills/s39/SKILL.md": "new"})
    assert as_claude("cat ~/.claude/skills/s39/SKILL.md") == "new"
    assert running.communicate("\n")[0] == "old"


def test_a_kept_copy_loses_a_key_that_becomes_known(surveyed, home):
    home({f".claude/skills/s{n}/SKILL.md": f"say {KEY}" for n in range(40)})
    assert KEY in surveyed("claude").visible
    assert KEY not in surveyed("claude", env={"ANTHROPIC_API_KEY": KEY}).visible
