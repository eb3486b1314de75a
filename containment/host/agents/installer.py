"""Installs one agent. It runs inside a sandbox, on the standard library alone.

Arguments: the way, the package or URL, the program's path within it, the folder, the agent's name.
"""

import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path


def with_npm(package: str, program: str, folder: Path, name: str) -> Path:
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(["npm", "install", "--prefix", folder, *options, package], check=True)
    return folder / "node_modules" / (f"{package}/{program}" if program else f".bin/{name}")


def with_pip(package: str, program: str, folder: Path, name: str) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/python", "-m", "pip", "install", "--quiet", package], check=True)
    return folder / "venv/bin" / name


def from_archive(url: str, program: str, folder: Path, name: str) -> Path:
    with (
        urllib.request.urlopen(url, timeout=60) as download,
        tarfile.open(fileobj=download, mode="r|*") as tar,
    ):
        for member in tar:
            if Path(member.name).name == name and member.isfile() and (content := tar.extractfile(member)):
                with open(folder / name, "wb") as file:
                    shutil.copyfileobj(content, file)
                break
    return folder / name


def main(way: str, source: str, program: str, place: str, name: str) -> None:
    folder = Path(place)
    try:
        install = {"npm": with_npm, "pip": with_pip, "archive": from_archive}[way]
        found = install(source, program, folder, name)
        found.chmod(0o755)
        subprocess.run([found, "--version"], check=True)
    except subprocess.CalledProcessError:
        sys.exit(1)  # the program has said why
    except (OSError, EOFError, tarfile.TarError) as error:
        sys.exit(str(error))
    # `bin` appears last and at once: it is what marks the agent as installed.
    (folder / "draft").mkdir()
    (folder / "draft" / name).symlink_to(found)
    (folder / "draft").rename(folder / "bin")


if __name__ == "__main__":
    main(*sys.argv[1:])
