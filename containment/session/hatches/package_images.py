"""Copies an image's package sources, keys and list of installed packages into the cache, as plain files."""

import contextlib
import fcntl
import hashlib
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import docker.errors

from containment.errors import ContainmentError
from containment.host.packages import cache
from containment.host.packages.managers import PackageSystem
from containment.sandbox.containers.container import unstarted_container
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.images import find_engine
from containment.units import format_size

_WANTED = """
    /etc/apt /usr/share/keyrings /var/lib/dpkg/status
    /etc/yum.repos.d /etc/dnf/vars /etc/pki/rpm-gpg /var/lib/rpm /usr/lib/sysimage/rpm
""".split()  # noqa: SIM905
_MAX_SIZE, _MAX_ENTRIES, _MAX_LINKS_IN_A_ROW = 512 << 20, 5000, 4


@contextlib.contextmanager
def image_system(backend: str, reference: str) -> Iterator[PackageSystem]:
    engine = find_engine(backend)
    if not (image := engine.image(reference)):
        raise ContainmentError(
            f"{engine.name} no longer has the image {reference}.", "Fetch or build it again."
        )
    folder = cache.packages_directory() / f"image-{hashlib.sha256(image['Id'].encode()).hexdigest()[:32]}"
    with cache.locked(folder, fcntl.LOCK_SH):
        if not (folder / "files").exists():
            with cache.new_draft() as draft:
                (files := draft / "files").mkdir()
                with unstarted_container(engine, image["Id"]) as name:
                    _ImageCopy(files).fill(engine, name)
                cache.publish(files, folder / "files")
        yield PackageSystem(image["Id"], folder / "files")


class _ImageCopy:
    """Holds no symbolic link: one to a copied file becomes a hard link, and others are dropped."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._links: dict[Path, Path] = {}
        self._size = self._count = 0

    def fill(self, engine: Engine, container: str) -> None:
        for path in _WANTED:
            with contextlib.suppress(docker.errors.NotFound), tempfile.TemporaryFile(dir=self._top) as saved:
                for piece in engine.api.get_archive(container, path)[0]:
                    self._size += saved.write(piece)
                    self._check_limits()
                saved.seek(0)
                with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=saved) as archive:
                    self._unpack(archive, posixpath.dirname(path))
        for _ in range(_MAX_LINKS_IN_A_ROW):
            for link, target in self._links.items():
                with contextlib.suppress(OSError):
                    os.link(target, link)

    def _unpack(self, archive: tarfile.TarFile, parent: str) -> None:
        for entry in archive:
            self._count += 1
            self._check_limits()
            path = self._place(parent, entry.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.issym():
                folder = posixpath.dirname(posixpath.join(parent, entry.name))
                self._links[path] = self._place(folder, entry.linkname)
            elif entry.islnk():
                self._links[path] = self._place(parent, entry.linkname)
            elif entry.isreg() and not entry.issparse() and (content := archive.extractfile(entry)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)

    def _place(self, folder: str, name: str) -> Path:
        return self._top / posixpath.normpath(posixpath.join(folder, name)).lstrip("/")

    def _check_limits(self) -> None:
        if self._size > _MAX_SIZE or self._count > _MAX_ENTRIES:
            raise ContainmentError(
                f"The image's package settings exceed {format_size(_MAX_SIZE)} or {_MAX_ENTRIES:,} files.",
                "Add the package to the image, and resume the session.",
            )
