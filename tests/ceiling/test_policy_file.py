"""Reading the team's policy file, and refusing one that is unsound."""

import os
import shutil
import struct
import tempfile
import tomllib
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.host.team_policy import load_ceiling
from containment.policy.ceiling import NO_CEILING
from containment.policy.ceiling_values import read_ceiling
from containment.policy.flags import FLAGS, flag_layers
from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.stack import SettingsStack
from tests.ceiling.member import CONTACT, FILE
from tests.support.box import Box
from tests.support.person import PROJECT

USER = 4243


def read(text):
    return read_ceiling(tomllib.loads(text), FILE, [Path("/home/a"), Path("/home/b")])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('network.allow = ["a.test"]', "write network.ceiling"),
        ('backend = "vm"\nbackends = ["vm"]', "Remove backend"),
        ('mounts = ["/srv"]', "mounts = []"),
        ('hatches.grants = ["open-net"]', "cannot add"),
        ('env.A = "1"', "this setting cannot"),
        ('hatches.notify = "touch x"', "this setting cannot"),
        ('credentials.a.env = "A"', "this setting cannot"),
        ('level = "paranoid"\nbackends = ["bwrap"]', "none of its backends"),
        ("backends = []", "no session could start"),
        ('network.cieling = ["a.test"]', "Did you mean network.ceiling?"),
        ('minimum_level = "hardened"', "Did you mean level?"),
        ('denied_paths = ["/srv"]', "Did you mean paths.deny?"),
        ('network.blocked = ["a.test"]', "Did you mean network.deny?"),
        ('allowed_hosts = ["a.test"]', "Did you mean network.ceiling?"),
        ('hatches.max_duration = "1h"', "Did you mean hatches.longest?"),
        ('journals.folder = "/srv"', "Did you mean journals?"),
        ('[limits]\ncontact = "x"', "above the first [section]"),
        ('theme = "x"', "Use one of: contact, backends"),
        ('network.ceiling = ["*"]', "remove network.ceiling"),
        ('hatches.longest = "soon"', "not a length of time"),
        ('paths.deny = ["secrets"]', "not a full path"),
        ('paths.deny = ["/home/*/.ssh"]', "no pattern"),
        ('journals = "~/journals"', "not a full path"),
        ('[repository."/srv"]\nlevel = "hardened"', "no setting 'repository"),
    ],
)
def test_what_cannot_tighten_or_is_misspelt_is_an_error_with_a_fix(text, said):
    with pytest.raises(ContainmentError) as error:
        read(text)
    assert FILE in error.value.cause and said in str(error.value)


def test_the_manuals_example_means_what_it_says():
    example = (PROJECT / "docs/team-policy.md").read_text().split("```toml\n")[1].partition("```")[0]
    ceiling = read(example)
    assert ceiling.permits(Target("api.anthropic.com", 443)) and not ceiling.permits(Target("a.test", 443))
    assert {Path("/home/a/.aws"), Path("/home/b/.aws")} <= set(ceiling.denied_paths)


def test_its_keys_mean_what_they_do_in_a_persons_file():
    assert read('backend = "vm"').backends == ("vm",)
    ceiling = read('level = "hardened"\nhatches.kinds = ["net"]')
    assert ceiling.permits_kind(Kind.NET) and ceiling.limits["read_only"]


@pytest.mark.parametrize(
    ("text", "flag", "kept", "dropped"),
    [
        ('level = "paranoid"', "allow", [], ["a.test"]),
        ('level = "paranoid"\nnetwork.ceiling = ["a.test"]', "allow", ["a.test"], ["b.test"]),
        ('network.ceiling = ["localhost:80"]', "allow", ["127.0.0.1:80", "[::1]:80"], ["localhost:81"]),
        ('network.deny = ["127.0.0.1"]', "allow", ["a.test"], ["localhost", "[::1]"]),
        ('network.deny = ["localhost:80"]', "resolve", ["a.test=127.0.0.1:81"], ["b.test=127.0.0.2:80"]),
        ('hatches.kinds = ["net"]', "grant", ["net=a.test"], ["open-net"]),
    ],
)
def test_what_is_left_of_a_flag(text, flag, kept, dropped):
    def stack(items, ceiling):
        return SettingsStack(flag_layers({flag: items}, {}), ceiling)

    capped = stack(kept + dropped, read(text))
    assert capped.values[FLAGS[flag]] == stack(kept, NO_CEILING).values[FLAGS[flag]] and capped.cuts


def test_no_rules_means_no_downloads_and_a_persons_tokens_do_not_stand_in_for_the_teams_dollars():
    ceiling = read('network.allow = []\nlimits.budget = "5usd"')
    policy = SettingsStack(flag_layers({"budget": "1usd,10tokens"}, {}), ceiling).policy({})
    assert not policy.downloads and policy.budget.needs_prices


def test_a_command_grant_escapes_hosts_and_paths_so_it_has_to_be_listed():
    assert read('level = "standard"').permits_kind(Kind.COMMAND)
    for text in ('network.ceiling = ["a.test"]', 'network.deny = ["a.test"]', 'paths.deny = ["/srv"]'):
        assert not read(text).permits_kind(Kind.COMMAND) and read(text).permits_kind(Kind.NET)
        assert read(f'{text}\nhatches.kinds = ["command"]').permits_kind(Kind.COMMAND)


@pytest.mark.slow
def test_an_unusable_policy_stops_every_start_and_nothing_else(member):
    member.set_policy("")
    member.sh("echo 'data/' > .gitignore; echo work > made", "--name", "kept")
    Box(member, name="running")
    member.set_policy("limits.memory = 8G")
    for words in ("run true", "--detach sh", "resume kept", "exec kept -- true", "check kept -- true"):
        assert "not valid TOML" in member.refused(*words.split())
    for command in ("verify", "demo", "explain"):
        member.refused(command)
    said = member.containment("doctor", status=125).stdout
    assert "Fix: team policy, session." in said and CONTACT in said

    member.containment("stop", "running")
    assert "+work" in member.containment("diff", "kept").stdout
    member.containment("merge", "kept", "--yes")
    assert (member.repository / "made").read_text() == "work\n"


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda file: file.write_text("limits.memory = true"), "limits.memory"),
        (lambda file: file.write_text("format = 2"), "another version"),
        (lambda file: file.chmod(0o666), f"chmod go-w {FILE}"),
        (lambda file: file.parent.chmod(0o777), "chmod go-w /etc/containment"),
        (lambda file: (file.unlink(), file.symlink_to("gone")), "cannot be read"),
        (lambda file: (file.unlink(), file.symlink_to(file.name)), "loop of links"),
        (lambda file: (file.unlink(), os.mkfifo(file, 0o644)), "not a file"),
    ],
    ids=["value", "format", "file", "folder", "dangling", "loop", "pipe"],
)
def test_a_damaged_or_writable_file_stops_the_start(member, damage, said):
    member.set_policy("")
    damage(member.file)
    assert said in member.sh("touch made", status=125).stderr
    assert not list(member.state.glob("sessions/*"))


def loaded_by_a_user(file, groups=()):
    """What an ordinary user gets: the contact, or the error."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.setgroups(groups)
            os.setgid(USER)
            os.setuid(USER)
            os.write(writing, load_ceiling(file).contact.encode())
        except ContainmentError as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as answer:
        return answer.read()


def let_user_write_by_acl(path):
    owner, user, group, mask, other = 1, 2, 4, 0x10, 0x20
    entries = [(owner, 6, -1), (user, 6, USER), (group, 4, -1), (mask, 6, -1), (other, 4, -1)]
    packed = b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + packed)


@pytest.mark.heavy
def test_each_way_in_which_a_user_could_change_the_file_is_refused():
    def fresh():
        folder = Path(tempfile.mkdtemp(dir=top))
        folder.chmod(0o755)
        (folder / "policy.toml").write_text('contact = "sound"')
        (folder / "policy.toml").chmod(0o644)
        assert loaded_by_a_user(folder / "policy.toml") == "sound"
        return folder / "policy.toml"

    top = Path(tempfile.mkdtemp(dir="/tmp"))
    top.chmod(0o755)
    try:
        os.chown(file := fresh(), USER, 0)
        file.chmod(0o444)  # its owner can change that
        assert "does not belong to root" in loaded_by_a_user(file)
        os.chown((file := fresh()).parent, USER, 0)
        assert f"{file.parent} does not belong" in loaded_by_a_user(file)
        (link := fresh().with_name("link")).symlink_to(file)
        assert f"{file.parent} does not belong" in loaded_by_a_user(link)
        (link := (file := fresh()).with_name("link")).symlink_to(f"../{file.parent.name}/{file.name}")
        assert loaded_by_a_user(link) == "sound"

        os.chown(file := fresh(), 0, 77)
        file.chmod(0o664)
        assert loaded_by_a_user(file) == "sound" and "is writable" in loaded_by_a_user(file, [77])
        let_user_write_by_acl(file := fresh())
        assert "is writable" in loaded_by_a_user(file)
        (file := fresh()).chmod(0o600)
        assert "Permission denied" in loaded_by_a_user(file)
        (file := fresh()).parent.chmod(0o700)
        assert "Permission denied" in loaded_by_a_user(file)
    finally:
        shutil.rmtree(top)
