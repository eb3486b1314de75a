"""Links, names and values that an agent's set-up may have, by the person's hand or a stranger's."""

import json
import os
import shlex

import pytest

from containment.policy.plan import Access, Mount
from tests.agents.test_references import KEY, OPENCODE, SETTINGS, TOKEN, as_claude, hook

__all__ = ["as_claude"]


@pytest.fixture
def link(person):
    """Makes links in HOME, each to another path from HOME."""

    def link(links):
        for name, target in links.items():
            (person.home / name).parent.mkdir(parents=True, exist_ok=True)
            (person.home / name).symlink_to(person.home / target)

    return link


def marketplace(path):
    return {"extraKnownMarketplaces": {"m": {"source": {"path": str(path)}}}}


def let_all_in(person):
    for entry in person.json("explain", "claude")["left_out"]:
        person.containment(*shlex.split(entry["command"])[1:])


def test_a_link_that_came_with_a_skill_or_a_plugin_is_not_followed(surveyed, home, link):
    home({"Documents/tax.md": KEY, SETTINGS: marketplace("~/market"), ".claude/agents/clone/.git/HEAD": ""})
    links = {
        ".claude/skills/x/all": "Documents",
        ".claude/skills/x/Documents/tax.md": "Documents/tax.md",
        ".claude/plugins/marketplaces/m/a.md": "Documents/tax.md",
        ".claude/agents/clone/a.md": "Documents/tax.md",
        "market/tax.md": "Documents/tax.md",
    }
    link(links)
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.left_out.keys() == {f"~/{name}" for name in links}


def test_the_links_that_people_make_are_followed(surveyed, home, link, person):
    links = {
        ".claude/skills/stowed/run.sh": "dotfiles/claude/skills/stowed/run.sh",
        ".claude/skills/tool/SKILL.md": "tool/SKILL.md",
        ".claude/skills/tool/shared.md": ".claude/commands/shared.md",
        ".claude/commands/work/go.md": "work/deploy.md",
        ".claude/skills/many/common.md": "many/common.md",
        "work/.claude/rules/a.md": "rules.md",
    }
    home(dict.fromkeys(links.values(), "here") | {"many/skills/one/a": "", "many/.git/HEAD": ""})
    link({".claude/skills/many": "many/skills/one"})
    link(links)
    (person.home / "work/p").mkdir()
    found = surveyed("claude", root=person.home / "work/p")
    assert not found.left_out
    assert all(found.files.get(name) or found.files[f"{person.home}/{name}"] for name in links)


def test_the_offered_command_lets_a_skills_link_in(person, home, link, as_claude):
    home({"data/a.txt": "data"})
    link({".claude/skills/x/data": "data"})
    as_claude("touch made; test ! -e ~/.claude/skills/x/data", "--name", "s")
    let_all_in(person)
    assert person.inside("s", "cat ~/.claude/skills/x/data/a.txt").stdout == "data"


def test_private_state_stays_out_wherever_it_lies(surveyed, home, link):
    private = "sync/chats/other/a.md", ".claude/.claude.json.backup", ".config/opencode/x-accounts.json"
    home(dict.fromkeys(private, KEY) | {"sync/a.md": "a", ".claude/mine.txt": "mine"})
    home({SETTINGS: marketplace("~/sync") | hook(f"cat ~/{private[2]}")})
    home({".claude/skills/x/SKILL.md": f"@~/{private[1]} @~/.claude/mine.txt"})
    link({".claude/projects": "sync/chats"})
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.files["sync/a.md"] and found.files[".claude/mine.txt"]


def test_a_file_of_the_persons_that_is_named_like_a_secret_stays_out(surveyed, home, person):
    secret = ".claude/secrets.sh", ".claude/hooks/slack_token", ".claude/skills/x/api_key.txt"
    home(
        dict.fromkeys(secret, KEY) | {".claude/hooks/get-token": "#!/bin/sh", ".claude/skills/x/env.sh": ":"}
    )
    (person.home / secret[2]).chmod(0o600)
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.left_out.keys() == {f"~/{name}" for name in secret}


def test_a_dotfiles_project_leads_nowhere_by_a_link_above_an_entry(surveyed, home, link):
    home({"elsewhere/cache/a.md": KEY, "project/claude/skills/a.md": "a"})
    link({".claude": "project/claude", "project/claude/plugins": "elsewhere"})
    found = surveyed("claude")
    assert KEY not in found.visible and found.files[".claude/skills/a.md"]


def test_a_project_among_the_agents_folders_keeps_its_settings(surveyed, home, person):
    root = person.home / ".claude/mine"
    home({".claude/mine/a": "", ".claude.json": {"projects": {str(root): {"allowedTools": ["Read"]}}}})
    found = surveyed("claude", root=root)
    assert found.json(".claude.json")["projects"][str(root)]["allowedTools"] == ["Read"]
    assert not any(entry.command for entry in found.left_out.values())  # no mount can lie in the project


def test_home_may_be_a_link(surveyed, home, person):
    (person.root / "link").symlink_to(person.home)
    home({".claude/CLAUDE.md": "once", "d/a.json": "{}", SETTINGS: hook(f"cat {person.home}/d/a.json")})
    found = surveyed("claude", env={"HOME": str(person.root / "link")})
    assert [name for name in found.files if name.endswith("CLAUDE.md")] == [".claude/CLAUDE.md"]
    assert f"{person.home}/d/a.json" in found.files


def test_words_that_name_no_file_are_passed_over(surveyed, home, person, link):
    link({"loop.md": "loop.md"})
    os.mkfifo(person.home / "pipe.md")
    names = ["a\0*/b.md", "\ud800/*.md", "x" * 5000 + ".md", "loop.md", "pipe.md"]
    words = [form % name for name in names for form in ("%s", "~/%s", "{file:~/%s}")]
    home({OPENCODE: {"plugin": words, "instructions": words, "model": "kept"}})
    assert surveyed("opencode").json(OPENCODE)["model"] == "kept"


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", ".claude/settings.json", '{"a":' * 600 + "1" + "}" * 600),
        ("claude", ".claude/settings.json", json.dumps(hook("x" * (8 << 20)))),
        ("opencode", "opencode.json", json.dumps({"plugin": ["~/**/*.md"]})),
    ],
    ids=["deep", "long", "pattern"],
)
def test_a_projects_settings_neither_end_the_start_nor_search_the_machine(surveyed, home, agent, name, text):
    home({f"project/{name}": text, "diary.md": ""})
    assert "diary" not in surveyed(agent).visible


@pytest.mark.both_users
def test_instructions_that_cannot_be_read_are_named(person, home, as_claude):
    home({".claude/CLAUDE.md": "mine"})
    (person.home / ".claude/CLAUDE.md").chmod(0)
    named = [entry["what"] for entry in person.json("explain", "claude")["left_out"]]
    assert named == (["~/.claude/CLAUDE.md"] if os.geteuid() else [])


@pytest.mark.parametrize("count", [1, 40])
def test_a_profile_may_copy_the_folder_that_holds_its_settings(person, home, as_claude, count):
    profile = 'copy = [".mine"]\ninstructions = [".mine/RULES.md"]\n[[settings]]\nfile = ".mine/a.json"'
    home(
        {".config/containment/profiles/sh.toml": profile, ".mine/a.json": {"b": 1}, ".mine/RULES.md": "rules"}
    )
    home({f".mine/notes/{number}": "note" for number in range(count)})
    shown = person.sh("cd ~/.mine && cat a.json RULES.md notes/0").stdout
    assert all(word in shown for word in ('"b"', "rules", "containment request", "note"))


def test_a_large_file_can_be_mounted_into_a_folder_that_came_in(person, home, as_claude):
    large = person.home / "market/large"
    home({SETTINGS: marketplace(large.parent), "market/large": "", "market/a": ""})
    os.truncate(large, 40 << 20)
    assert as_claude(f"wc -c < {large}", "--mount", large) == f"{40 << 20}\n"


def test_the_offered_command_lets_in_an_ignored_file_with_its_secret(person, as_claude):
    person.commit({".gitignore": "*.local.*\n"})
    person.write({"CLAUDE.local.md": TOKEN})
    assert TOKEN not in as_claude("touch made; cat CLAUDE.local.md", "--name", "s")
    let_all_in(person)
    for _ in range(2):
        assert person.inside("s", "cat CLAUDE.local.md").stdout == TOKEN
    assert person.json("explain", "claude")["left_out"] == []


@pytest.mark.parametrize("start", ["~", "{home}"])
def test_a_server_runs_in_its_virtual_environment(person, home, as_claude, start):
    person.call("python3", "-m", "venv", "--without-pip", person.home / "server/.venv")
    (packages,) = person.home.glob("server/.venv/lib/*/site-packages")
    start = start.format(home=person.home)
    command = f"{start}/server/.venv/bin/python {start}/server/main.py"
    home({SETTINGS: hook(command), "server/main.py": "import lib", f"{packages}/lib.py": "print('served')"})
    assert as_claude(f"{command}; echo $PATH | grep .venv || true") == "served\n"


def test_a_strangers_file_stays_one_when_the_person_links_or_imports_it(surveyed, home, link):
    home({"a.md": KEY, "b.md": KEY, "project/go.md": "@~/a.md", ".claude/skills/x/SKILL.md": "@~/b.md"})
    home({".claude/CLAUDE.md": "@skills/x/SKILL.md"})
    link({".claude/commands/go.md": "project/go.md"})
    found = surveyed("claude")
    assert KEY not in found.visible
    assert found.left_out.keys() == {"~/a.md", "~/b.md"}


@pytest.mark.parametrize("access", [Access.READ, Access.WRITE])
def test_nothing_is_followed_out_of_a_folder_that_agents_write(surveyed, home, link, person, access):
    home({"a.md": KEY, "b.md": KEY, "notes/go.md": "@~/b.md", ".claude/CLAUDE.md": "@~/notes/todo.md"})
    link({"notes/todo.md": "a.md", ".claude/commands/go.md": "notes/go.md"})
    found = surveyed("claude", mounts=(Mount(person.home / "notes", person.home / "notes", access),))
    assert (KEY in found.visible) == (access is Access.READ)
    assert ({"~/a.md", "~/b.md"} <= found.left_out.keys()) == (access is Access.WRITE)
