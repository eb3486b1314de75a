"""The child process that looks up or fetches one package, so that the supervisor loads none of that code.

It speaks `host.packages.messages` on its standard streams. When its input closes, it ends with all that it
has started.
"""

import contextlib
import os
import queue
import resource
import shutil
import signal
import sys
import tarfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from containment.errors import ContainmentError
from containment.host.library_links import link_libraries
from containment.host.packages import cache, messages
from containment.host.packages.alternatives import Alternative, alternatives_in
from containment.host.packages.apt import Apt
from containment.host.packages.bundles import Bundle, host_release
from containment.host.packages.dnf import Dnf
from containment.host.packages.managers import PackageManager, PackageSystem, SourceGate, brief
from containment.host.packages.unpacking import LayerWriter
from containment.inside.messages import Message
from containment.units import format_size

_MAX_THREADS = 8
_MAX_MEMORY = 4 << 30  # for each process: a small archive or list can expand without end
_received: queue.SimpleQueue[Message] = queue.SimpleQueue()


def main() -> None:
    os.nice(10)  # the agent can cause this work, and the sandbox's limits do not count it
    with contextlib.suppress(ValueError, OSError):  # it is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    threading.Thread(target=_listen, daemon=True).start()
    job = _received.get()
    assert isinstance(job, messages.PackageJob)
    try:
        with _system_of(job) as system:
            _send(messages.BundleReady(_do(job, system)))
    except (ContainmentError, OSError) as error:
        explained = ContainmentError.of(error)
        cause = brief(explained.cause) if isinstance(error, OSError) else explained.cause
        _send(messages.PackageFailure(cause, explained.fix))


def _listen() -> None:
    try:
        with open(0, "rb", closefd=False) as lines:
            for line in lines:
                _received.put(messages.TO_PACKAGE_PROGRAM.decode(line))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def _send(message: Message) -> None:
    sys.stdout.buffer.write(messages.FROM_PACKAGE_PROGRAM.encode(message))
    sys.stdout.buffer.flush()


def _ask(host: str, port: int) -> messages.SourceAnswer:
    _send(messages.SourceQuestion(host, port))
    answer = _received.get()
    assert isinstance(answer, messages.SourceAnswer)
    return answer


@contextlib.contextmanager
def _system_of(job: messages.PackageJob) -> Iterator[PackageSystem]:
    if not job.image:
        yield PackageSystem(host_release())
        return
    from containment.session.hatches.package_images import image_system  # late: the engines' SDK takes 0.1 s

    with image_system(job.backend, job.image) as system:
        yield system


def _do(job: messages.PackageJob, system: PackageSystem) -> Bundle:
    if isinstance(job, messages.FetchBundle):
        make_layer(_manager_for(system), job.bundle)
        return job.bundle
    assert isinstance(job, messages.LookUpPackage)
    if job.pinned and job.pinned.system == system.identity:
        return job.pinned
    bundle = _manager_for(system).look_up(job.name)
    bundle.check_size()
    return bundle


def _manager_for(system: PackageSystem) -> PackageManager:
    gate = SourceGate(system, _ask)
    if not system.files:
        if shutil.which("apt-get") and (apt := Apt(system, gate)).sources:
            return apt
        if shutil.which("dnf"):
            return Dnf(system, gate)
        raise ContainmentError(
            "This machine has no apt with sources, and no dnf.",
            "Have the package installed on the machine, and resume the session.",
        )
    instead = "Add the package to the image, and resume the session."
    for sign, program, manager in (("var/lib/dpkg/status", "apt-get", Apt), ("etc/yum.repos.d", "dnf", Dnf)):
        if (system.files / sign).exists():
            if not shutil.which(program):
                raise ContainmentError(
                    f"The image's packages need {program}, which this machine lacks.", instead
                )
            return manager(system, gate)
    raise ContainmentError("The image uses neither apt nor dnf, so no package can be chosen for it.", instead)


def make_layer(manager: PackageManager, bundle: Bundle) -> None:
    def unpack(archive: Path) -> list[Alternative]:
        with manager.files_of(archive) as stream:
            writer.add(stream)
        return list(alternatives_in(manager.script_of(archive)))

    cache.delete_drafts()
    with cache.new_draft() as draft:
        if shutil.disk_usage(draft).free < (needed := bundle.size + bundle.unpacked_size):
            raise ContainmentError(
                f"{bundle.name} needs {format_size(needed)} in the cache folder.",
                "Free some space. `containment prune` deletes the packages that no session has.",
            )
        (downloads := draft / "downloads").mkdir()
        archives = manager.download(bundle.archives, downloads)
        archives.sort(key=os.path.getsize, reverse=True)  # so that no thread begins a large one last
        writer = LayerWriter(draft / "files")
        try:
            with ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, _MAX_THREADS)) as threads:
                alternatives = [each for found in threads.map(unpack, archives) for each in found]
            left_out = writer.finish(alternatives)
        except (tarfile.TarError, ValueError, RecursionError, MemoryError) as error:
            why = brief(str(error)) or "it takes too much memory"
            raise ContainmentError(
                f"A package cannot be unpacked: {why}", "Its source may be damaged."
            ) from None
        link_libraries(draft / "files")
        shutil.rmtree(downloads)
        cache.publish_layer(draft, bundle.key, left_out)
