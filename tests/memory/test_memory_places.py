"""Which memory comes in. The real agents say where theirs is, outside and inside."""

import re

import pytest

from tests.agents.test_real_agents import HEADLESS, KEYS
from tests.support.model import Model, Shell
from tests.support.person import AGENTS

TOKEN = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0hJ2lR5"
NAMED = {"claude": r"memory at `(/[^`]*)/`", "gemini": r"(/[^`\s]*/memory)/MEMORY\.md"}


@pytest.fixture
def outside(person):
    """Runs the agent with no sandbox. Returns all that the model hears."""

    def outside(agent, cwd):
        (folder := person.root / "outside").mkdir(exist_ok=True)
        with Model(folder, tls=False) as model:
            url = f"http://127.0.0.1:{model.port}"
            variables = {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
            variables |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
            person.call(AGENTS / agent, "-p", "hi", cwd=cwd, env=variables)
            return model.heard

    return outside


def in_a_subfolder(person, home):
    person.commit({"src/main.c": ""})
    return person.repository / "src"


def in_a_worktree_with_a_long_name(person, home):
    person.git("worktree", "add", "-q", "-b", "other", worktree := person.home / ("é_😀." + "w" * 200))
    return worktree


def with_a_config_folder(person, home):
    person.environment |= {
        "CLAUDE_CONFIG_DIR": f"{person.home}/work",
        "CLAUDE_CODE_PROJECT_DIR_NAME": "named",
    }
    return person.repository


def with_a_memory_folder(person, home):
    home({".claude/settings.json": {"autoMemoryDirectory": f"{person.home}/notes"}})
    return person.repository


def beside_a_project_of_the_same_name(person, home):
    home({".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}})
    home(
        {
            ".gemini/tmp/project/.project_root": "/else/project",
            ".gemini/tmp/project/memory/MEMORY.md": "FOREIGN",
        }
    )
    return person.repository


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "arrange"),
    [
        pytest.param("claude", in_a_subfolder, marks=pytest.mark.slow),
        ("claude", in_a_worktree_with_a_long_name),
        pytest.param("claude", with_a_memory_folder, marks=pytest.mark.slow),
        pytest.param("claude", with_a_config_folder, marks=pytest.mark.slow),
        ("gemini", beside_a_project_of_the_same_name),
    ],
)
def test_the_real_agent_remembers_inside_and_outside(person, model, home, outside, accept, agent, arrange):
    def turn(name, *steps):
        model.requests.clear()
        model.script(*steps, "All done.")
        person.containment("run", "--name", name, *model.flags, "--", agent, *HEADLESS[agent], "go", cwd=cwd)
        return model.heard

    person.environment[KEYS[agent]] = "made-up-key"
    home({".claude/projects/-else-project/memory/MEMORY.md": "FOREIGN"})
    cwd = arrange(person, home)
    search = "grep -rls 'FOREIG[N]' ~ | wc -l"
    inside = re.search(NAMED[agent], turn("look", Shell(f"echo found=$({search})")))[1]
    assert "found=0" in model.results[-1]
    note = f"mkdir -p {inside}; echo '- The port is 4711' >> {inside}/MEMORY.md"
    person.inside("look", note)
    accept("look")
    heard = outside(agent, cwd)
    assert "The port is 4711" in heard

    folder = re.search(NAMED[agent], heard)[1]
    with open(f"{folder}/MEMORY.md", "a") as index:
        index.write(f"- Deploy with {TOKEN}\n")
    heard = turn("later", Shell(f"echo '- Planted' >> {inside}/MEMORY.md"))
    assert "The port is 4711" in heard
    assert "Deploy with withheld-by-containment" in heard
    assert "FOREIGN" not in heard
    assert "+- Planted" in person.containment("diff", "later").stderr


@pytest.mark.slow
def test_claude_has_the_same_memory_in_a_worktree_of_its_own(person, model, home):
    person.environment[KEYS["claude"]] = "made-up-key"
    slug = re.sub("[^A-Za-z0-9]", "-", str(person.repository))
    home({f".claude/projects/{slug}/memory/MEMORY.md": "- The port is 4711\n"})
    person.containment("run", *model.flags, "--", "claude", "--worktree", "fix", "-p", "go")
    assert "The port is 4711" in model.heard


def left_out(found):
    return {each.what: each.reason for each in found.provisions.left_out}


def test_what_does_not_come_in_is_named(person, claude, home, surveyed):
    claude.knows({"a.md": f"use {TOKEN}", "b.md": "x" * 300_000, "c.json": "{}", ".state": "x"})
    (claude.folder / "d.md").symlink_to(person.home / ".gitconfig")
    home({".claude/agent-memory/tester/MEMORY.md": "FOREIGN", "secrets/a.md": "FOREIGN"})
    person.write({".claude/settings.json": '{"autoMemoryDirectory": "~/secrets"}'})
    found = surveyed("claude")
    assert [name.rpartition("/")[2] for name in found.files if "/memory/" in name] == ["a.md"]
    assert "FOREIGN" not in found.visible
    assert TOKEN not in found.visible
    named = " ".join(left_out(found))
    assert all(
        each in named for each in ("a.md", "b.md", "c.json", "d.md", "agent-memory", "autoMemoryDirectory")
    )


def test_a_link_in_the_project_does_not_choose_the_memory(person, home, surveyed):
    home({".claude/settings.json": {"autoMemoryDirectory": "~/project/notes"}, "diary/a.md": "DIARY"})
    (person.repository / "notes").symlink_to("../diary")
    found = surveyed("claude")
    assert "DIARY" not in found.visible
    assert "link in the project" in left_out(found)["~/project/notes"]
    home({".claude/settings.json": {"autoMemoryDirectory": "~/notes"}})
    (person.home / "notes").symlink_to("diary")
    assert "DIARY" in surveyed("claude").visible


@pytest.mark.slow
def test_codex_memory_is_of_all_projects_so_only_its_new_notes_travel(person, model, home, accept):
    person.environment[KEYS["codex"]] = "made-up-key"
    notes = ".codex/memories/extensions/ad_hoc/notes"
    home({".codex/memories/memory_summary.md": "FOREIGN", f"{notes}/old.md": "FOREIGN"})
    assert "~/.codex/memories" in person.containment("explain", "codex").stdout
    write = f"mkdir -p ~/{notes}; echo fact | tee ~/{notes}/new.md >> ~/.codex/AGENTS.override.md"
    model.script(Shell(f"{write}; grep -r FOREIGN ~/.codex/memories; echo status=$?"), "All done.")
    person.containment("run", "--name", "one", *model.flags, "--", "codex", "exec", "go")
    assert "status=1" in model.results[-1]
    accept("one")
    assert (person.home / notes / "new.md").read_text() == "fact\n"
    assert (person.home / ".codex/AGENTS.md").read_text() == "fact\n"
