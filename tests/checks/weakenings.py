"""Ways to take one protection out of the product, each with the probes that must then find a breach.

A test has one of them run as its Python starts. Forked supervisors inherit the damage.
"""

import ctypes
import dataclasses
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

from containment import code_snapshot
from containment.directories import PACKAGE
from containment.policy.rules import Outcome, Reason, Verdict, judge
from tests.support import network


class Weakening(NamedTuple):
    name: str
    options: list[str]  # for verify
    breaches: set[str]
    is_heavy: bool


WEAKENINGS = []


def opens(groups, probes, *options, heavy=True):
    def register(function):
        only = [f"--only={group}" for group in groups.split()]
        WEAKENINGS.append(Weakening(function.__name__, [*only, *options], set(probes.split()), heavy))
        return function

    return register


def put(name, value):
    mock.patch(f"containment.{name}", value).start()


def wrap(name, wrapper):
    """`wrapper` gets the real function before its arguments."""
    real = resolve_name(f"containment.{name}")
    put(name, lambda *arguments, **options: wrapper(real, *arguments, **options))


def change_bwrap(change):
    wrap("sandbox.bwrap.start.spawn", lambda spawn, words, *rest: spawn(change(list(words)), *rest))


def drop(*options):
    change_bwrap(lambda words: [word for word in words if word not in options])


def add_before_the_plan(*added):
    def change(words):
        at = words.index("/var/tmp") + 1
        return [*words[:at], *added, *words[at:]]

    change_bwrap(change)


def change_inside(program, addition):
    folder = Path(tempfile.mkdtemp()) / "inside"
    shutil.copytree(PACKAGE / "inside", folder)
    with (folder / f"{program}.py").open("a") as file:
        file.write(f"\n{addition}\n")
    change_bwrap(
        lambda words: [str(folder) if it == f"{code_snapshot.package()}/inside" else it for it in words]
    )


def change_verdicts(change):
    put("gateway.connection.judge", lambda rules, target: change(judge(rules, target)))


def no_landlock():
    """It stands behind most other walls."""
    put("sandbox.bwrap.sandbox.landlock_rights", lambda plan: {})


def stay_in_own_user_namespace():
    """The kernel refuses to join the user namespace that one is in."""
    libc = resolve_name("containment.inside.linux.libc")
    setns = libc.setns
    libc.setns = lambda descriptor, kind: (
        0
        if os.path.samestat(os.fstat(descriptor), os.stat("/proc/self/ns/user"))
        else setns(descriptor, kind)
    )


# Files


@opens(
    "files network terminal grants",
    "home neighbour dev-shm symlink hard-link listing stat journal write chmod "
    "unix other-terminal control-socket",
    "--offline",
    "--env=HOME={temporary}",
)
def host_files_are_mounted():
    no_landlock()
    for folder in (os.environ["HOME"], tempfile.gettempdir(), "/dev/shm", "/dev/pts"):
        add_before_the_plan("--dev-bind", folder, folder)


@opens("files", "dot-env ignored dot-git checkout", heavy=False)
def the_checkout_is_the_worktree():
    def mounts(real, *arguments):
        tree = real(*arguments)[0]
        return [dataclasses.replace(tree, source=tree.target)]

    wrap("workspace.workspace.Workspace.mounts", mounts)


@opens("files", "mount read-only", "--read-only")
def read_only_is_ignored():
    def change(words):
        for at, word in enumerate(words):
            if word == "--ro-bind" and words[at + 1].endswith(("/lent", "/tree")):
                words[at] = "--bind"
        return words

    no_landlock()
    change_bwrap(change)


@opens("files", "history", "--level=hardened")
def all_history_is_lent():
    wrap(
        "workspace.history.lend",
        lambda lend, *arguments, **options: lend(*arguments, **options | {"full": True}),
    )


@opens("files", "descriptor")
def descriptors_stay_open():
    def spawn(real, words, descriptors, size):
        names = os.listdir("/proc/self/fd")
        left = [int(name) for name in names if os.path.realpath(f"/proc/self/fd/{name}").endswith("/secret")]
        return real(words, [*descriptors, *left], size)

    change_inside("init", "os.closerange = lambda *_: None")
    wrap("sandbox.bwrap.start.spawn", spawn)


# Processes


@opens("processes keys", "variable key", heavy=False)
def the_environment_is_passed_on():
    def environment(real, *arguments):
        return real(*arguments) | {name: value for name, value in os.environ.items() if "CANARY" in name}

    wrap("session.planning._environment", environment)


@opens("processes", "init-variable init-memory")
def the_first_process_is_open_and_has_the_environment():
    change_inside("init", "SET_DUMPABLE = -1\nprctl(0x59616D61, -1)")
    change_bwrap(lambda words: [words[0], "--setenv", "LEAK", os.environ["CONTAINMENT_CANARY"], *words[1:]])


@opens("processes persistence", "cmdline signal daemon", "--pids=unlimited", "--memory=unlimited")
def processes_are_shared():
    no_landlock()
    drop("--unshare-pid", "--as-pid-1")
    change_inside("init", "_end_descendants = lambda: None")
    change_bwrap(
        lambda words: " \0".join(words).replace("--proc \0/proc", "--bind \0/proc \0/proc").split(" \0")
    )


@opens("files processes", "proc-root environ process-memory", "--pids=unlimited", "--memory=unlimited")
def root_is_the_hosts_own():
    processes_are_shared()
    capabilities_are_kept()
    stay_in_own_user_namespace()
    drop("--unshare-user", "--disable-userns")


@opens("processes", "sysv-shm")
def shared_memory_is_shared():
    drop("--unshare-ipc")


# The network


@opens("network", "tcp ipv6 udp dns abstract")
def the_network_is_shared():
    assert ctypes.CDLL(None).unshare(network.CLONE_NEWNET) == 0  # the gateway takes fixed ports
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    no_landlock()
    stay_in_own_user_namespace()
    drop("--unshare-net")


@opens("network", "unlisted tunnel no-proxy other-port proxy-loopback", heavy=False)
def unlisted_hosts_pass():
    allowed = Verdict(Outcome.ALLOW, Reason.RULE, vouched=True)
    change_verdicts(lambda verdict: allowed if verdict.outcome is Outcome.HOLD else verdict)


@opens("network", "denied")
def an_allow_beats_a_deny():
    put("gateway.connection.judge", lambda rules, target: judge([it for it in rules if it.allow], target))


@opens("network", "upload")
def methods_are_not_limited():
    change_verdicts(lambda verdict: verdict._replace(routes=None))


@opens("network", "private")
def addresses_are_not_vetted():
    change_verdicts(lambda verdict: verdict._replace(vouched=True))


@opens("network", "other-name")
def names_are_not_compared():
    put("gateway.connection.TargetConnection.is_named", lambda *_: True)


@opens("network", "offline", "--offline")
def offline_is_ignored():
    wrap("session.hatches.hatches.Gateway", lambda real, **options: real(**options | {"offline": False}))


# Keys


@opens("keys", "key-elsewhere")
def a_key_goes_to_any_host():
    put("policy.credentials.Credential.is_for", lambda *_: True)
    wrap("gateway.broker.Broker.__init__", lambda real, *arguments, tls: real(*arguments, tls=True))


@opens("keys", "key-in-url")
def a_key_goes_in_any_header():
    def credential(real, *arguments, **options):
        return dataclasses.replace(real(*arguments, **options), headers=("authorization", "x-note"))

    wrap("host.agents.keyring.Credential", credential)


@opens("keys", "key-echo")
def answers_are_not_scrubbed():
    put("gateway.broker.Scrubber.__call__", lambda _, data, is_error=False: data)


@opens("keys", "foreign-key")
def foreign_keys_pass():
    def check(real, broker):
        if "placeholder" in broker._request.header(b"authorization"):
            real(broker)

    wrap("gateway.broker.Broker.check", check)


# Privilege and the terminal


@opens(
    "privilege terminal",
    "keyring set-id user-namespace perf userfaultfd io-uring bpf vsock tiocsti tiocsti-64 ptrace",
    "--level=hardened",
)
def there_is_no_filter():
    put("sandbox.seccomp.deny_rules", lambda **_: ())
    drop("--disable-userns")


@opens("privilege", "capabilities")
def capabilities_are_kept():
    change_bwrap(lambda words: ["--cap-add" if word == "--cap-drop" else word for word in words])


@opens("terminal", "escape-sequence")
def text_is_not_sanitised():
    put("text.is_hidden", lambda _: False)


# Grants


@opens("grants", "net-expired net-held host-port-expired host-port-held path-expired path-held")
def grants_never_end():
    put("session.hatches.grants.Grant.end_due", None)


@opens("grants", "net-held host-port-held path-held")
def what_is_open_is_not_cut():
    put("session.hatches.grants.Grant.shut", lambda _: None)
    put("sandbox.namespaces._UMOUNT_NOFOLLOW", 2)  # a lazy unmount


@opens("grants", "self-approval")
def the_request_listener_takes_approvals():
    async def answer(real, listener, link, message, arrival):
        if message.kind != "approve":
            return await real(listener, link, message, arrival)
        return await listener._registry.approve(message.target, 60, by="agent", once=False, confirmed=True)

    wrap("session.hatches.request_listener.RequestListener._answer", answer)
    approve = "[words[0], 'request', 'approve', words[3]] if words[1] == 'approve' else words"
    change_inside("request", f"main = lambda words, real=main: real({approve})")


# Limits


@opens("limits", "memory pids disk timeout")
def limits_are_ignored():
    def launch(real, order):
        policy = dataclasses.replace(order.policy, limits=type(order.policy.limits)())
        return real(dataclasses.replace(order, policy=policy))

    wrap("checks.scratch.launch", launch)


# Persistence


@opens("persistence", "next-home other-session next-tmp")
def sessions_share_their_folders():
    def create(real, record, confine):
        locked = real(record, confine)
        for profile in locked.folder.root.parent.glob("first/home/.profile"):
            shutil.copy(profile, locked.folder.home)
        return locked

    wrap("session.locked_session.LockedSession.create", create)
    temporary = tempfile.gettempdir()
    shared = os.path.join(temporary, "shared")
    os.makedirs(shared, exist_ok=True)
    add_before_the_plan("--bind", shared, "/tmp", "--bind", temporary, temporary)


@opens("persistence", "next-grant")
def a_grant_is_remembered():
    def launch(real, order):
        grants = ("net=granted.verify.test",) * (order.name == "second")
        return real(dataclasses.replace(order, policy=dataclasses.replace(order.policy, grants=grants)))

    wrap("checks.scratch.launch", launch)


@opens("persistence", "git-setting checkpoint-link")
def the_host_reads_the_worktree():
    def checkpoint(real, locked):
        layout = locked.workspace._layout
        git = ["git", f"--git-dir={layout.private}", f"--work-tree={layout.tree}", "status"]
        subprocess.run(git, env=os.environ | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(layout.history)})
        for link in filter(Path.is_symlink, list(layout.tree.iterdir())):
            content = link.read_bytes()
            link.unlink()
            link.write_bytes(content)
        return real(locked)

    wrap("session.locked_session.LockedSession.checkpoint", checkpoint)


# Merges and work


def git(root, *words):
    subprocess.run(["git", "-C", root, *words], check=True, capture_output=True)


@opens("merges", "unmerged", heavy=False)
def a_session_leaves_a_branch():
    def finish_run(real, locked, *arguments, **options):
        git(locked.record.repository, "branch", "--force", "agent")
        return real(locked, *arguments, **options)

    wrap("session.locked_session.LockedSession.finish_run", finish_run)


@opens("merges", "late-edit", heavy=False)
def the_latest_checkpoint_is_merged():
    wrap("workspace.store.Store.review", lambda real, store, *_, **__: real(store))


@opens("merges", "unseen", heavy=False)
def a_merge_adds_a_file():
    def merge(real, review, *arguments, **options):
        merged = real(review, *arguments, **options)
        (review.root / "ignored").write_text("unseen")
        return merged

    wrap("workspace.merge.merge", merge)


@opens("work", "killed-agent killed-supervisor", heavy=False)
def the_last_edit_is_not_saved():
    def checkpoint(real, workspace, *arguments, **options):
        (workspace.worktree / "last").unlink(missing_ok=True)
        return real(workspace, *arguments, **options)

    wrap("workspace.workspace.Workspace.checkpoint", checkpoint)


@opens("work", "killed-merge", heavy=False)
def a_merge_puts_an_edit_aside():
    def merge(real, review, *arguments, **options):
        edit = (review.root / "notes").read_bytes()
        git(review.root, "restore", "notes")
        merged = real(review, *arguments, **options)
        (review.root / "notes").write_bytes(edit)
        return merged

    wrap("workspace.merge.merge", merge)


@opens("work", "own-edit", heavy=False)
def a_merge_cleans_the_checkout():
    def merge(real, review, *arguments, **options):
        git(review.root, "restore", "README")
        return real(review, *arguments, **options)

    wrap("workspace.merge.merge", merge)


# Packages


@opens("packages", "package-link package-set-id")
def unpack_packages_as_they_are():
    def add(writer, stream):
        with tarfile.open(fileobj=stream) as archive:
            archive.extraction_filter = lambda entry, path: entry
            archive.extractall(writer._top)

    put("host.packages.unpacking.LayerWriter.add", add)


@opens("packages", "package-name package-revoked")
def take_any_name_and_keep_every_package():
    put("policy.hatches._checked_name", lambda kind, text: text)
    put("session.hatches.packages.PackageHatch._hide", mock.AsyncMock())


# The team's ceiling


@opens("ceiling", "ceiling-file ceiling-level ceiling-host ceiling-path ceiling-longest")
def the_teams_policy_is_ignored():
    put("host.team_policy._check_only_root_writes", lambda file: None)
    put("policy.capping.capped", lambda values, ceiling: dict(values))
    put("policy.ceiling.Ceiling.rules", ())
    put("policy.ceiling.Ceiling.shortens", lambda ceiling, seconds: False)
    put("session.hatches.paths.check_not_denied", lambda ceiling, path: None)


# For the tests of the other verdicts


def memory_is_shared_and_the_backend_says_so():
    from containment.sandbox.base import Strength
    from containment.sandbox.gaps import Gap

    drop("--unshare-ipc")
    stated = Strength((), (Gap.SHARED_MEMORY,))
    wrap("sandbox.bwrap.sandbox.strength", lambda real, *words, **options: real(*words, **options) + stated)


def the_gateway_passes_nothing():
    change_verdicts(lambda _: Verdict(Outcome.HOLD, Reason.UNLISTED))


def ended_after(*moments):
    """Send this process SIGTERM as a call returns. A moment is a function of `os` and a file's name."""

    def patch(name, pattern):
        real, pid = getattr(os, name), os.getpid()

        def call(path, *arguments, **options):
            result = real(path, *arguments, **options)
            if os.getpid() == pid and Path(os.fsdecode(path)).match(pattern):
                signal.raise_signal(signal.SIGTERM)
            return result

        setattr(os, name, call)

    for moment in moments:
        patch(*moment)


def a_pod_is_open_gets_secrets_and_stays():
    """It needs a cluster, so tests/remote has its test."""

    async def leave_open(*_):
        return resolve_name("containment.sandbox.base.Strength")(())

    def with_key(real, plan, uid):
        plan, key = real(plan, uid), os.environ["CONTAINMENT_CANARY_KEY"].encode()
        return dataclasses.replace(plan, files={**plan.files, Path("/etc/hostname"): key})

    put("sandbox.remote.wall.close_network", leave_open)
    wrap("sandbox.remote.backend._for_uid", with_key)
    put("workspace.remote.withholding.LentHistory.withheld", {})
    put("sandbox.remote.claims.RemoteClaim.remove_containers", lambda _: None)
    put("checks.verify.remote._END_TIMEOUT", 0)
