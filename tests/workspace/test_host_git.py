"""git on the host obeys nothing that came with a clone, and passes no login on."""

import pytest

from containment.workspace.private_git import _without_login


@pytest.mark.parametrize("start", ["lib", "lib/deeper"])
def test_a_tracked_folder_that_is_shaped_like_a_repository_is_only_a_folder(person, start):
    person.write({".ssh/id_ed25519": "made-up-key\n"}, under=person.home)
    config = (
        "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nexcludesfile = ~/.ssh/id_ed25519\n"
    )
    shape = {"HEAD": "ref: refs/heads/main\n", "objects/x": "", "refs/x": "", "deeper/x": ""}
    shape["config"] = config + "[user]\nname = Planted\n"
    person.commit({f"lib/{name}": content for name, content in shape.items()})
    person.git("clone", "-q", ".", clone := person.home / "clone")
    assert person.git("config", "user.name", cwd=clone / start) == "Planted"
    script = "pwd; cat /run/containment/git/info/exclude ~/.gitconfig; echo x > new"
    said = person.sh(script, cwd=clone / start).stdout
    assert said.startswith(f"{clone / start}\n") and "made-up-key" not in said and "Planted" not in said
    person.containment("merge", cwd=clone / start)
    assert person.git("log", "-1", "--format=%an", "--name-only", cwd=clone) == f"Test Person\n\n{start}/new"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("hg::https://user:pass@hg.example.test/r", "hg::https://hg.example.test/r"),
        ("git+https://token@example.test/r", "git+https://example.test/r"),
        ("s3://key:se/cr@t@bucket.test/r", "s3://bucket.test/r"),
        ("gcrypt::ssh://git:pass@example.test/r", "gcrypt::ssh://git@example.test/r"),
        ("bzr::user:pass@example.test/r", "bzr::example.test/r"),
        ("user:pass@example.test:r", "user@example.test:r"),
        ("https://example.test/r?token=pass#pass", "https://example.test/r"),
        ("ext::sshpass -p pass ssh example.test %S r", "ext::"),
        *((url, url) for url in ("git@example.test:a/r.git", "ssh://git@example.test:22/r", "../a@b/r")),
        *((url, url) for url in ("https://example.test/@scope/r", "https://example.test:8443/a@b")),
    ],
)
def test_a_remote_loses_its_login_in_any_form(url, shown):
    assert _without_login(url) == shown


def test_git_inside_shows_the_remote_without_its_login(person):
    person.git("remote", "add", "hg", "hg::https://user:pass@hg.example.test/r")
    assert person.sh("git remote get-url hg").stdout == "hg::https://hg.example.test/r\n"


def test_the_persons_habits_come_in_and_the_rest_is_named(person):
    token = "ghp_" + "k7Qm2Xv9Lp4Rt8Wn3Bc6Yd1Hf5Js0Za7Ue2G"
    included = f"""
        [alias]
        lg = log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d%Creset %s <%an>' --abbrev-commit
        hello = !echo hello && true
        publish = !echo {token}
        [color "diff"]
        meta = blue
        [core]
        pager = delta
        excludesFile = ~/ignore
        attributesFile = ~/attributes
        [url "https://me:{token}@example.test/"]
        insteadOf = work:
    """
    person.write(
        {"included": included, "ignore": "*.mine\n", "attributes": "*.md whitespace=tab\n"}, person.home
    )
    person.git("config", "--global", f"includeIf.gitdir:{person.repository}/.path", "~/included")
    person.write({".git/info/attributes": "*.md text\n"})
    script = "git lg > /dev/null; git hello; git config color.diff.meta; git check-ignore a.mine"
    said = person.sh(f"set -e; {script}; git check-attr -a README.md | sort; git config -l").stdout
    assert said.startswith("hello\nblue\na.mine\nREADME.md: text: set\nREADME.md: whitespace: tab\n")
    named = [each["what"] for each in person.json("explain")["left_out"]]
    assert {"git's alias.publish", "git's core.pager, url.*.insteadof"} <= set(named)
    assert token not in said + str(named)
