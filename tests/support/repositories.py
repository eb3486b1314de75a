"""Signed apt and dnf repositories on loopback, with made-up packages.

with AptRepository(tmp_path / "apt") as apt:
    apt.add("greeter", {"usr/bin/greeter": "#!/bin/sh\\necho hello\\n"}, Depends="libgreeting")
    apt.add_file(real_deb)
    apt.give(person)
"""

import email.utils
import hashlib
import io
import os
import subprocess
import tarfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tests.support.servers import HttpServer, Reply


class Link(NamedTuple):
    target: str


def program(text):
    return f"#!/bin/sh\necho {text}\n"


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def tar_of(files):
    """`files` maps a path to its content, a Link or a TarInfo. Content that starts with #! is executable."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, content in files.items():
            entry = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            entry.name = path if path.startswith("/") else f"./{path}"
            data = content.encode() if isinstance(content, str) else content
            if isinstance(content, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, content.target
            elif isinstance(data, bytes):
                entry.size, entry.mode = len(data), 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            tar.addfile(entry, io.BytesIO(data) if isinstance(data, bytes) else None)
    return archive.getvalue()


def deb_of(control, files, scripts=None):
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": tar_of({"control": control, **(scripts or {})}),
        "data.tar": tar_of(files),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def _paragraph(name, version, fields):
    usual = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "Nobody <a@b.test>"}
    usual |= {"Installed-Size": "4", "Description": f"the made-up {name}"}
    return "".join(f"{key.replace('_', '-')}: {value}\n" for key, value in (usual | fields).items())


class SigningKey:
    def __init__(self, folder):
        self._home = folder
        folder.mkdir(mode=0o700, parents=True)
        self.gpg("--passphrase", "", "--quick-generate-key", "Packages <a@b.test>", "ed25519", "sign", "0")
        self.public = folder / "public.asc"
        self.public.write_bytes(self.gpg("--armor", "--export"))

    def gpg(self, *arguments, input=None):
        return output("gpg", "--batch", *arguments, input=input, env=self.environment)

    @property
    def environment(self):
        return {"PATH": os.defpath, "GNUPGHOME": str(self._home)}

    def close(self):
        output("gpgconf", "--kill", "gpg-agent", env=self.environment)


class _Repository:
    """Serves `files`, which maps a path to bytes or a Path. `server.requests` has what was asked for."""

    def __init__(self, root, **server_options):
        self.root = root
        self.files = {}
        self.key = SigningKey(root / "key")
        self.server = HttpServer(self._answer, **server_options)

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *error):
        self.key.close()
        self.server.__exit__(*error)

    def _answer(self, request):
        content = self.files.get(os.path.normpath(unquote(request.path)).lstrip("/"))
        if content is None:
            return Reply(b"", status=404)
        return Reply(content.read_bytes() if isinstance(content, Path) else content)

    @property
    def downloads(self):
        """The file names of the packages that were fetched."""
        paths = (unquote(request.path) for request in self.server.requests)
        return sorted(os.path.basename(path) for path in paths if path.endswith((".deb", ".rpm")))


class AptRepository(_Repository):
    def __init__(self, root, **server_options):
        super().__init__(root, **server_options)
        self._paragraphs = {}
        self._is_given = False
        self._date = time.time() - 3600
        self.etc, self.status = root / "etc", root / "status"
        for folder in ("etc/apt.conf.d", "etc/sources.list.d", "etc/preferences.d", "lists"):
            (root / folder).mkdir(parents=True)
        self.status.touch()

    def add(self, name, files=None, *, version="1.0", scripts=None, **fields):
        """Offer a made-up package. `fields` go into its control file, with "-" for "_"."""
        control = _paragraph(name, version, fields)
        files = {f"usr/bin/{name}": program(f"{name} {version}")} if files is None else files
        self._offer(f"{name}_{version}.deb", control, deb_of(control, files, scripts))

    def add_file(self, path):
        """Offer a real package."""
        self._offer(path.name.replace("%", "_"), output("dpkg-deb", "--field", path).decode(), path)

    def _offer(self, name, control, content):
        data = content.read_bytes() if isinstance(content, Path) else content
        self.files[f"pool/{name}"] = content
        location = f"Filename: pool/{name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        self._paragraphs[name] = control + location
        if self._is_given:
            self.publish()

    def remove(self, name, version="1.0"):
        del self._paragraphs[f"{name}_{version}.deb"], self.files[f"pool/{name}_{version}.deb"]
        self.publish()

    def mark_installed(self, name, version="1.0", **fields):
        with self.status.open("a") as status:
            print(_paragraph(name, version, {"Status": "install ok installed", **fields}), file=status)

    def publish(self):
        index = self.files["Packages"] = "\n".join(self._paragraphs.values()).encode()
        self._date += 1
        release = f"Date: {email.utils.formatdate(self._date, usegmt=True)}\nSHA256:\n"
        release += f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
        self.files["InRelease"] = self.key.gpg("--clearsign", input=release.encode())

    @property
    def source(self):
        return f"deb [signed-by={self.key.public}] {self.server.url}/ ./\n"

    def give(self, person, *, real_status=False):
        """Make it the only source of the person's apt. With `real_status`, it knows what is installed."""
        self._is_given = True
        self.publish()
        (self.etc / "sources.list").write_text(self.source)
        settings = {"Dir::Etc": self.etc, "Dir::State::Lists": self.root / "lists"}
        settings |= {"Dir::Cache": self.root / "cache"}
        settings |= {} if real_status else {"Dir::State::status": self.status}
        (self.root / "apt.conf").write_text("".join(f'{key} "{it}";\n' for key, it in settings.items()))
        person.environment["APT_CONFIG"] = str(self.root / "apt.conf")
        return self


class DnfRepository(_Repository):
    def __init__(self, root):
        super().__init__(root)
        self.folder = root / "served"
        self.folder.mkdir()
        self._environment = self.key.environment | {"HOME": str(root)}

    def add(self, name, files=None, *, version="1.0", post="", is_signed=True, **tags):
        """Build and offer a made-up package. `tags` go into its spec file. Returns the file."""
        files = files or {f"usr/bin/{name}": program(f"{name} {version}")}
        (self.root / "files.tar").write_bytes(tar_of(files))
        usual = {"Name": name, "Version": version, "Release": 1, "License": "none", "BuildArch": "noarch"}
        usual |= {"Summary": f"the made-up {name}", "AutoReqProv": "no"}
        lines = [*(f"{tag}: {value}" for tag, value in (usual | tags).items()), "%description", "%install"]
        lines += [f"mkdir -p %buildroot; tar -xf {self.root}/files.tar -C %buildroot", "%files"]
        lines += [*(f"/{path}" for path in files), *(["%post -p <lua>", post] if post else [])]
        (self.root / "spec").write_text("\n".join([*lines, ""]))
        defined = (f"-D_rpmdir {self.folder}", f"-D_tmppath {self.root}", "-D__os_install_post %{nil}")
        self.run("rpmbuild", "-bb", *defined, self.root / "spec")
        built = self.folder / f"noarch/{name}-{version}-1.noarch.rpm"
        if is_signed:
            self.run("rpmsign", "-D_gpg_name Packages", "-D__gpg /usr/bin/gpg", "--addsign", built)
        return built

    def run(self, *command):
        return output(*command, env=self._environment)

    def publish(self):
        self.run("createrepo_c", self.folder)
        paths = filter(Path.is_file, self.folder.rglob("*"))
        self.files = {str(path.relative_to(self.folder)): path for path in paths}
        index = self.files["repodata/repomd.xml"].read_bytes()
        self.files["repodata/repomd.xml.asc"] = self.key.gpg("--armor", "--detach-sign", input=index)

    def section(self, name="made-up", **options):
        usual = {"baseurl": self.server.url, "gpgcheck": 1, "gpgkey": f"file://{self.key.public}"}
        return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in (usual | options).items())
