"""A Python index, an npm registry and a git host, as small as their real clients accept."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

from tests.support.servers import Reply


def wheel(name):
    """A package with one module and one command, each called `name`."""
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"def main():\n    print('{name} ran')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return buffer.getvalue()


def tarball(folder, files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{path}")
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def npm_package(name, **more):
    manifest = {"name": name, "version": "1.0.0", "bin": {name.split("/")[-1]: "index.js"}, **more}
    program = f"#!/usr/bin/env node\nconsole.log('{name} ran')\n"
    return tarball("package", {"package.json": json.dumps(manifest), "index.js": program})


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def private(handle, authorization):
    refusal = Reply(b"", 401, {"WWW-Authenticate": 'Basic realm="test"'})
    return lambda request: handle(request) if request.headers["Authorization"] == authorization else refusal


def python_index(files="", elsewhere=None):
    """It has a wheel of every name, linked under `files`, or under what `elsewhere` has for that name."""

    def handle(request):
        name = request.path.rstrip("/").rpartition("/")[2]
        if request.method not in ("GET", "HEAD"):
            return Reply()
        if name.endswith(".whl"):
            return Reply(wheel(name.partition("-")[0]), headers={"Cache-Control": "max-age=31536000"})
        file = f"{name}-1.0-py3-none-any.whl"
        page = f'<!DOCTYPE html><a href="{(elsewhere or {}).get(name, files)}/packages/{file}">{file}</a>'
        return Reply(page.encode(), headers={"Content-Type": "text/html"})

    return handle


def npm_registry(url, packages):
    """`packages` holds the tarball of each name, and `url` is where they are linked."""

    def handle(request):
        name = request.path[1:].replace("%2f", "/").replace("%2F", "/")
        if request.method not in ("GET", "HEAD"):
            return Reply.json({})
        if name.endswith(".tgz"):
            return Reply(packages[name.partition("/-/")[0]])
        if name not in packages:
            return Reply.json({}, 404)
        with tarfile.open(fileobj=io.BytesIO(packages[name])) as archive:
            manifest = json.load(archive.extractfile("package/package.json"))
        digest = base64.b64encode(hashlib.sha512(packages[name]).digest()).decode()
        manifest["dist"] = {"tarball": f"{url}/{name}/-/package-1.0.0.tgz", "integrity": f"sha512-{digest}"}
        return Reply.json({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}})

    return handle


def git_host(folder):
    """Serves the repositories in `folder` through git's own CGI program, pushes included."""

    def handle(request):
        path, _, query = request.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers["Content-Type"] or "",
            "GIT_PROTOCOL": request.headers["Git-Protocol"] or "",
        }
        answer = subprocess.run(
            ["git", "http-backend"], input=request.body, env=variables, capture_output=True
        )
        head, _, body = answer.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(body, int(headers.pop("Status", "200")[:3]), headers)

    return handle


def go_proxy(request):
    """It has v1.0.0 of every module whose name starts with example.test, under any path."""
    module, _, file = request.path[request.path.find("example.test") :].partition("/@v/")
    files = {"go.mod": f"module {module}\n", "lib.go": f'package lib\n\nconst Name = "{module}"\n'}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"{module}@v1.0.0/{path}"), text)
    pages = {"list": b"v1.0.0\n", "v1.0.0.info": b'{"Version": "v1.0.0"}', "v1.0.0.zip": buffer.getvalue()}
    pages["v1.0.0.mod"] = files["go.mod"].encode()
    return Reply(pages[file]) if file in pages and "/" in module else Reply(b"", 404)


def cargo_manifest(name, dependencies=""):
    return (
        f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n{dependencies}\n'
    )


def crate(name):
    """The archive, and its line in an index."""
    files = {"Cargo.toml": cargo_manifest(name), "src/lib.rs": f'pub const NAME: &str = "{name}";'}
    archive = tarball(f"{name}-1.0.0", files)
    line = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return archive, json.dumps(line | {"cksum": hashlib.sha256(archive).hexdigest()}).encode()


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def writes(server):
    return [(it.method, it.path) for it in server.requests if it.method not in ("GET", "HEAD")]
