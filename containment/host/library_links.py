"""Makes up for `ldconfig`, which a package expects to be run once it is unpacked."""

import contextlib
import os
from pathlib import Path


def link_libraries(layer: Path) -> None:
    """Link the libraries in the folders that a layer adds to the loader's search into one that it searches.

    Libraries in the usual folders need nothing: the loader looks there for what its cache lacks.
    """
    layer = layer.resolve()
    for settings in filter(_has_no_link, sorted(layer.glob("etc/ld.so.conf.d/*.conf"))):
        with contextlib.suppress(OSError, ValueError):
            for line in settings.read_text(errors="replace").splitlines():
                if (folder := os.path.normpath(line.partition("#")[0].strip())).startswith("/"):
                    _link_folder(layer, folder.lstrip("/"))


def _link_folder(layer: Path, folder: str) -> None:
    folder = f"usr/{folder}" if folder.startswith("lib") else folder
    searched = layer / ("usr/lib64" if (layer / "usr/lib64").is_dir() else "usr/lib")
    if not (_has_no_link(layer / folder) and _has_no_link(searched)):
        return
    for library in sorted((layer / folder).glob("lib*.so*")):
        searched.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (searched / library.name).symlink_to(f"/{folder}/{library.name}")


def _has_no_link(path: Path) -> bool:
    return os.path.realpath(path) == str(path)
