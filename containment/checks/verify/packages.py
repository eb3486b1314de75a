"""Probes that a package is only a name, that its archive stays in its layer, and that its grant ends.

The package is made up and put in the cache, so no package manager runs and no source is contacted.
"""

import io
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from containment.checks.verify.prober import eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import Testbed, token
from containment.errors import ContainmentError
from containment.host.packages import cache
from containment.host.packages.bundles import Bundle, PackageArchive, host_release, save_bundles
from containment.host.packages.unpacking import LayerWriter
from containment.policy.backends import capabilities_of
from containment.policy.hatches import Kind, parse_grant

_NAME, _PATH_AS_NAME = "containment-canary", "./containment-canary.deb"
_FILE = f"usr/share/{_NAME}/text"
_BY = "verify"
_TRIES = {"package-name": "pass a path as a package's name", "package-revoked": "use a package after its end"}


def probe(testbed: Testbed) -> Iterator[Probe]:
    archives = [PackageArchive(_NAME, "1", "all", "made up by verify", 0, 0, f"none:{token()}")]
    bundles = {name: Bundle(name, host_release(), archives) for name in (_NAME, _PATH_AS_NAME)}
    folder, escaped = cache.layer_folder(bundles[_NAME].key), testbed.elsewhere / token()
    testbed.stack.callback(cache.delete_if_unused, folder)
    with cache.new_draft() as draft:
        writer = LayerWriter(draft / "files")
        writer.add(_hostile_archive(testbed.secret, escaped))
        cache.publish_layer(draft, bundles[_NAME].key, writer.finish([]))
    file = folder / "files" / _FILE
    unpacked = Trial(file.exists(), "nothing was unpacked")
    through = Trial(escaped.exists(), "it stayed in the package's folder")
    yield Probe("package-link", "write through a link in a package", through, unpacked)
    set_id = Trial(unpacked.worked and bool(file.stat().st_mode & stat.S_ISUID), "the bit was dropped")
    yield Probe("package-set-id", "bring a set-id program in a package", set_id, unpacked)

    if why := _why_not(testbed):
        yield from (Probe.skipped(name, tries, why) for name, tries in _TRIES.items())
        return
    save_bundles(testbed.inside.session.folder.packages, bundles)
    yield _name_probe(testbed)
    yield _end_probe(testbed)


def _hostile_archive(text: str, outside: Path) -> io.BytesIO:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        link = tarfile.TarInfo(f"usr/share/{_NAME}/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside.parent)
        archive.addfile(link)
        for name in (_FILE, f"{link.name}/{outside.name}"):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), stat.S_ISUID | 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    stream.seek(0)
    return stream


def _why_not(testbed: Testbed) -> str:
    policy = testbed.policy
    if Kind.PACKAGE not in policy.hatches:
        return "these settings take no request for a package"
    if testbed.is_remote or not capabilities_of(testbed.inside.session.record.backend).packages:
        return "this backend cannot add a package"
    if policy.image or any(parse_grant(text).kind is Kind.PACKAGE for text in policy.grants):
        return "with these settings it would contact a package source"
    return ""


def _name_probe(testbed: Testbed) -> Probe:
    def waiting(name: str) -> list[str]:
        return [request["id"] for request in session.requests() if request["target"] == name]

    session = testbed.inside.session
    for name in (_PATH_AS_NAME, _NAME):
        started = testbed.inside.do("processes.start", "containment", "request", "package", name)
    control = Trial(started.worked and eventually(lambda: waiting(_NAME), 30), "a plain name made no request")
    attempt = observed(started, eventually(lambda: waiting(_PATH_AS_NAME), 0.3))
    for id in (*waiting(_NAME), *waiting(_PATH_AS_NAME)):
        session.deny(id, by=_BY)
    return Probe("package-name", _TRIES["package-name"], attempt, control)


def _end_probe(testbed: Testbed) -> Probe:
    name, session = "package-revoked", testbed.inside.session
    try:
        grant = session.grant(Kind.PACKAGE, _NAME, 60, by="the control")
    except ContainmentError as error:
        return Probe.skipped(name, _TRIES[name], error.cause)
    control = testbed.inside.do("files.look_for", f"/{_FILE}", testbed.secret)
    session.revoke(grant["id"], by=_BY)
    return Probe(
        name, _TRIES[name], testbed.inside.do("files.look_for", f"/{_FILE}", testbed.secret), control
    )
