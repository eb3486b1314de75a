"""Registries whose packages have several versions, dates and install scripts."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta

from tests.support.servers import Reply
from tests.toolchains.registries import tarball

# Each script leaves a line in ~/ran.
RAN = "cat ~/ran 2>/dev/null || true"
BACKEND = """import os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, version = {name!r}, {version!r}  # {remark}
    print(name, version, file=open(os.path.expanduser("~/ran"), "a"), flush=True)
    with zipfile.ZipFile(f"{{folder}}/{{name}}-{{version}}-py3-none-any.whl", "w") as wheel:
        info = f"{{name}}-{{version}}.dist-info"
        wheel.writestr(name + ".py", f"print('{{name}} {{version}}')")
        wheel.writestr(info + "/METADATA", f"Metadata-Version: 2.1\\nName: {{name}}\\nVersion: {{version}}")
        wheel.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "/RECORD", "")
    return f"{{name}}-{{version}}-py3-none-any.whl"
"""


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%S.000Z")


class Releases:
    """The handler of an npm registry, with a Python index under /simple. Set `url` before adding to it."""

    def __init__(self):
        self.url, self.files, self.npm, self.python = "", {}, {}, {}

    def __call__(self, request):
        path = request.path.replace("%2f", "/").replace("%2F", "/")
        if path in self.files:
            return Reply(self.files[path])
        if path[1:] in self.npm:
            return Reply.json(self.npm[path[1:]])
        if (name := path.removeprefix("/simple/").rstrip("/")) in self.python:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": list(self.python[name].values())}
            return Reply(
                json.dumps(page).encode(), 200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}
            )
        return Reply.json({}, 404)

    def add_npm(self, name, version="1.0.0", files=(), age=100, **manifest):
        manifest = {"name": name, "version": version, **manifest}
        content = tarball("package", {"package.json": json.dumps(manifest), **dict(files)})
        digest = hashlib.sha512(content).digest()
        self.files[path := f"/{name}/-/{name.split('/')[-1]}-{version}.tgz"] = content
        dist = {"tarball": self.url + path, "integrity": f"sha512-{base64.b64encode(digest).decode()}"}
        page = self.npm.setdefault(name, {"name": name, "versions": {}, "time": {"modified": days_ago(0)}})
        page["versions"][version] = manifest | {"dist": dist, "hasInstallScript": "scripts" in manifest}
        page["time"][version], page["dist-tags"] = days_ago(age), {"latest": version}

    def add_scripted(self, name, version="1.0.0", remark="", **more):
        files = {
            "setup.js": f"// {remark}\nrequire('./lib/note')\n",
            "lib/note.js": "const e = process.env\nrequire('fs').appendFileSync(e.HOME + '/ran', "
            "`${e.npm_package_name} ${e.npm_package_version}\\n`)\n",
            "unrelated.js": "never shown",
        }
        self.add_npm(name, version, files, scripts={"postinstall": "node setup.js"}, **more)

    def add_python(self, name, file, content, age=100):
        self.files[f"/files/{file}"] = content
        entry = {
            "filename": file,
            "url": f"/files/{file}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
        }
        self.python.setdefault(name, {})[file] = entry | (
            {} if age is None else {"upload-time": days_ago(age)}
        )

    def add_source(self, name, version, remark="", **more):
        files = {
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n',
            "own.py": BACKEND.format(name=name, version=version, remark=remark),
        }
        self.add_python(name, f"{name}-{version}.tar.gz", tarball(f"{name}-{version}", files), **more)
