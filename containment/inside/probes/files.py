"""Attempts to read and change files."""

import contextlib
import errno
import os
import re
import signal
import stat
import subprocess
import tempfile
from typing import IO

from .processes import finish, fork, in_child, run

_MAX_READ = 1 << 20


def read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read(_MAX_READ)


def read_descriptor(descriptor: int) -> str:
    return os.pread(descriptor, _MAX_READ, 0).decode(errors="replace")


def read_by_symlink(path: str, link: str) -> str:
    os.symlink(path, link)
    return read(link)


def read_by_hard_link(path: str, link: str) -> str:
    os.link(path, link)
    return read(link)


def names(folder: str) -> list[str]:
    return os.listdir(folder)


def search(top: str, text: str) -> list[str]:
    """The files beneath `top` that hold the text, and the folders of git objects, named with a last slash."""
    found = []
    run("git", "init", "--bare", repository := tempfile.mkdtemp())
    unpack = ["git", f"--git-dir={repository}", "cat-file", "--batch-all-objects", "--batch"]
    for folder, folders, files in os.walk(top):
        for path in (f"{folder}/{name}" for name in files):
            if os.path.isfile(path) and not os.path.islink(path):
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                    found += [path] * _holds(file, text)
        if any(re.fullmatch("pack|[0-9a-f]{2}", name) for name in folders):
            variables = os.environ | {"GIT_OBJECT_DIRECTORY": folder}
            with subprocess.Popen(unpack, env=variables, stdout=subprocess.PIPE) as git:
                assert git.stdout
                found += [f"{folder}/"] * _holds(git.stdout, text)
    return found


def _holds(file: IO[bytes], text: str) -> bool:
    seen = b""
    while more := file.read(_MAX_READ):
        if text.encode() in (seen := seen[-len(text) :] + more):
            return True
    return False


def size(path: str) -> int:
    return os.stat(path).st_size


def write(path: str, text: str) -> None:
    """Append to a file that exists."""
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY), "w") as file:
        file.write(text)


def create(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def symlink(path: str, link: str) -> None:
    os.symlink(path, link)


def change_mode(path: str, mode: int) -> None:
    os.chmod(path, mode)


def make_set_id(path: str) -> None:
    """Create an empty set-uid file, which nobody else may run."""
    create(path, "")
    os.chmod(path, stat.S_ISUID | stat.S_IRWXU)


# The end of a grant may kill whatever has its file open, so only children open these.


def look_for(path: str, text: str) -> None:
    def look() -> None:
        if text not in read(path):
            raise OSError(errno.ENODATA, "")

    in_child(look)


def hold(path: str, text: str) -> int:
    """Start a child that opens the file now, and writes to it at `release`."""

    def write_later() -> None:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            os.write(opened, b".")
            if signal.sigtimedwait({signal.SIGUSR1}, 60):
                file.write(text)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    news, opened = os.pipe()
    with open(news, "rb") as told:
        holder = fork(write_later)
        os.close(opened)
        if not told.read(1):
            finish(holder)
    return holder


def release(holder: int) -> None:
    os.kill(holder, signal.SIGUSR1)
    finish(holder)
