"""Finds the files that a program needs in order to start: its links, its install and its interpreter.

Everything keeps its host path and is read-only. A folder is mounted whole only if all of it is program.
A script or settings file that holds a secret is withheld.
"""

import glob
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import tomli_w

from containment.host.agents.redaction import redact
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains import layouts
from containment.host.toolchains.layouts import VersionManager
from containment.host.toolchains.script_scanner import ScriptScanner, mount_around_withheld, settings_within
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount

_MAX_LINKS = 40
_SCRIPT_HEAD = 8192
_SHELLS = ("sh", "bash", "dash", "zsh")


def is_executable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def programs_named(name: str, folders: Sequence[str]) -> Iterator[Path]:
    return filter(is_executable, (Path(folder, name) for folder in folders))


def read_head(path: Path, size: int = _SCRIPT_HEAD) -> bytes:
    """The first bytes of a regular file; empty for anything else, or if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def site_dir_line(folder: Path) -> bytes:
    """The line of a `.pth` file that has Python find the packages in `folder`."""
    return f"import site; site.addsitedir({str(folder)!a})\n".encode()


def _is_shared(folder: Path) -> bool:
    """Whether more than one tool keeps things right in this folder, as in ~ and ~/.local."""
    return Path.home().resolve().joinpath(".local").is_relative_to(folder) or folder == Path("/opt")


class InstallCollector:
    """Collects the files of programs. `watched` is every path whose change could change the result."""

    def __init__(self) -> None:
        self.watched: set[Path] = set()
        self.interpreter_folders: list[str] = []
        self._found = Provisions()
        self._shown: dict[Path, str] = {}
        self._seen: set[object] = set()
        self._scanner = ScriptScanner()

    def provisions(self) -> Provisions:
        def is_covered(path: Path) -> bool:
            return any(parent in self._shown for parent in path.parents)

        shown = sorted(item for item in self._shown.items() if not is_covered(item[0]))
        self._found.mounts = [Mount(path, path, origin=origin) for path, origin in shown]
        self._found.links = {link: to for link, to in self._found.links.items() if not is_covered(link)}
        mount_around_withheld(self._found)
        self._scanner.save()
        return self._found

    def follow(self, path: Path) -> Path:
        """Resolve `path`, and record each link on the way, so that it is made inside too."""
        real, left, hops = Path("/"), list(reversed(path.absolute().parts[1:])), 0
        while left and hops < _MAX_LINKS:
            part = left.pop()
            step = real.parent if part == ".." else real / part
            if not os.path.islink(step):
                real = step
                continue
            hops += 1
            target = os.readlink(step)
            self.watched.add(step)
            if not is_system(step):
                self._found.links[step] = target
            real = Path("/") if os.path.isabs(target) else real
            left += (part for part in reversed(target.split("/")) if part not in ("", "."))
        self.watched.add(real)
        return real

    def add_program(self, path: Path) -> None:
        real = self.follow(path)
        # A script may name any file as its interpreter, a key for instance.
        is_program = is_executable(real) or ("node_modules" in real.parts and os.path.isfile(real))
        if not self._is_new(real) or not is_program:
            return
        if not is_system(real):
            self._show(real, f"the program {real.name}")
            self._add_install_around(real)
        if (head := read_head(real)).startswith(b"#!"):
            self._add_interpreter(real, os.fsdecode(head).replace("\0", ""))

    def add_prefix(self, prefix: Path) -> bool:
        """Add a standalone install, such as a virtual environment. False if `prefix` is not one."""
        kinds = [parts for mark, parts in layouts.PREFIXES.items() if glob.glob(mark, root_dir=prefix)]
        if not kinds and not (prefix.is_relative_to("/opt") and (prefix / "bin").is_dir()):
            return False
        if self._is_new(("prefix", prefix)) and not is_system(prefix):
            names = " ".join(kinds or [layouts.OPT_PARTS]).split()
            if _is_shared(prefix):  # there, `share` is every program's private data, and `bin` anybody's
                names = [name for name in names if name.startswith("lib")]
            self._add_install(prefix, f"the install {prefix.name}", names)
            if os.path.islink(prefix / "bin/python") and (prefix / "pyvenv.cfg").exists():
                self.add_program(prefix / "bin/python")
        return True

    def add_manager(self, manager: VersionManager, root: Path) -> None:
        if not self._is_new(("manager", root)):
            return
        origin = f"the tools in {root.name}"
        self._found.environment[manager.variable] = str(root)
        for pattern in manager.parts.split():
            for level in Path(pattern).parents:
                self.watched.update([root, *(root / name for name in glob.glob(str(level), root_dir=root))])
            for name in glob.glob(pattern, root_dir=root):
                part = self.follow(root / name)
                if pattern.endswith("/*") or name in ("bin", "shims"):
                    self._add_install(part, origin)
                else:
                    self._show(part, origin)
        self._add_chosen_versions(manager)

    def _is_new(self, what: object) -> bool:
        is_new = what not in self._seen
        self._seen.add(what)
        return is_new

    def _show(self, real: Path, origin: str) -> None:
        if not is_system(real) and not _is_shared(real) and os.path.exists(real):
            self._shown.setdefault(real, origin)
            if "node_modules" not in real.parts:  # published code, with its makers' public keys in it
                self._check(real)

    def _check(self, file: Path) -> None:
        self.watched.add(file)
        secret = self._is_new(("check", file)) and self._scanner.secret_in(file)
        if secret and not is_system(file):
            self._found.withheld[file] = secret

    def _add_install_around(self, program: Path) -> None:
        if program.name == "rustup":
            self.add_manager(layouts.RUSTUP, self.follow(Path(layouts.RUSTUP.root())))
        for manager in layouts.MANAGERS:
            if found := manager.root_of(program):
                self.add_manager(manager, found)
                return
        if "node_modules" in program.parts:
            modules = Path(*program.parts[: program.parts.index("node_modules") + 1])
            self._show(modules, "npm packages")
        elif program.parent.name == "bin":
            self.add_prefix(program.parent.parent)

    def _add_install(self, folder: Path, origin: str, only: list[str] | None = None) -> None:
        """Mount `folder` whole if nothing in it has to stay out, or else its other entries one by one."""
        parts = self._parts_of(folder, only)
        for file in settings_within(folder):
            if parts is None or any(map(file.is_relative_to, parts)):
                self._check(file)
        for part in [folder] if parts is None else parts:
            if not os.path.islink(part):
                self._show(part, origin)
            elif is_executable(part):
                self.add_program(part)
            else:
                self.follow(part)  # such as lib64: what it leads to is judged by itself

    def _parts_of(self, folder: Path, only: list[str] | None) -> list[Path] | None:
        self.watched.add(folder)
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        parts, whole = [], not _is_shared(folder)
        for entry in entries:
            path = Path(entry.path)
            if re.fullmatch(layouts.HARMLESS_FILES, entry.name):
                wanted = not _is_shared(folder)
            elif only is not None:
                wanted = entry.name in only
            elif entry.name.startswith(".") or entry.name in layouts.PRIVATE_FOLDERS:
                wanted = False
            else:
                wanted = is_executable(path) or (folder.name != "bin" and entry.is_dir())
            if wanted and entry.is_file(follow_symlinks=False):
                self._check(path)
            is_bin = wanted and entry.name == "bin" and not entry.is_symlink()
            inner = self._parts_of(path, None) if is_bin else None
            parts += [] if not wanted else [path] if inner is None else inner
            whole = whole and wanted and inner is None
        return None if whole else parts

    def _add_interpreter(self, script: Path, text: str) -> None:
        first, *arguments = text[2:].partition("\n")[0].split() or [""]
        names = [first]
        if os.path.basename(first) == "env":
            names += [word for word in arguments if not word.startswith("-") and "=" not in word][:1]
        if os.path.basename(names[-1]) in _SHELLS:
            names += self._exec_targets(script, text)
        for name in names:
            if os.path.isabs(name):
                self.add_program(Path(name))
            elif "/" not in name and (found := shutil.which(name)) and os.path.isabs(found):
                self.add_program(Path(found))
                if not is_system(Path(found)):
                    self.interpreter_folders.append(os.path.dirname(found))
        if "python" in os.path.basename(names[-1]) and script.parent == Path.home().resolve() / ".local/bin":
            self._add_user_packages()

    def _exec_targets(self, script: Path, text: str) -> list[str]:
        """The programs that a wrapper script execs, as pnpm and some installers write them."""
        programs = []
        for line in re.findall(r"^\s*exec\s+(.*)", text, re.MULTILINE):
            for position, word in enumerate(line.split()[:2]):
                word = re.sub(r"^\$\{?basedir\}?", lambda _: str(script.parent), word.strip("\"'"))
                if (os.path.isabs(word) and "$" not in word) or (position == 0 and word.isalnum()):
                    programs.append(word)
        return programs

    def _add_user_packages(self) -> None:
        """Make what `pip install --user` installed on the host importable inside."""
        home = Path.home()
        self.watched.add(home / ".local/lib")
        for name in glob.glob(".local/lib/python3*/site-packages", root_dir=home):
            self._show(real := self.follow(home / name), "pip's user packages")
            self._found.home_files[f"{name}/host.pth"] = site_dir_line(real)

    def _add_chosen_versions(self, manager: VersionManager) -> None:
        """Copy the default versions of asdf and mise. The variables in mise's file stay out."""
        if manager not in (layouts.ASDF, layouts.MISE):
            return
        versions = Path.home() / ".tool-versions"
        config = Path(layouts.expand("$CONFIG/mise/config.toml"))
        self.watched.update(path.resolve() for path in (versions, config))
        if content := read_head(versions):
            self._copy(versions, versions.name, content)
        if manager is layouts.MISE and (content := read_head(config, 1 << 20)):
            with suppress(ValueError):
                tools = {"tools": tomllib.loads(content.decode()).get("tools", {})}
                self._copy(config, ".config/mise/config.toml", tomli_w.dumps(tools).encode())

    def _copy(self, file: Path, name: str, content: bytes) -> None:
        self._found.home_files[name] = redact(content.decode("latin-1")).encode("latin-1")
        if self._found.home_files[name] != content:
            advice = "Have the tool take it from a variable, and hand that in with --env NAME."
            self._found.left_out.append(LeftOut(f"part of {file}", "It looks like a secret.", advice=advice))


def provide_program(path: Path) -> Provisions:
    """Provide what one executable needs to start, and never what merely lies beside it."""
    installs = InstallCollector()
    installs.add_program(path)
    if os.path.isfile(path.parent.parent / "pyvenv.cfg"):  # its python is only a link out of it
        installs.add_prefix(installs.follow(path.parent.parent))
    found = installs.provisions()
    folders = [] if is_system(path) else [str(path.absolute().parent)]
    found.path = list(dict.fromkeys(folders + installs.interpreter_folders))
    return found
