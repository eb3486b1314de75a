"""A Maven repository, and JDKs laid out as others ship them."""

import hashlib
import shutil
from pathlib import Path

from tests.support.person import TOOLS
from tests.support.servers import Reply

GRADLE = TOOLS / "conda/bin/gradle"
FETCH = """class Fetch { public static void main(String[] urls) throws Exception {
    java.security.MessageDigest.getInstance("SHA-256");
    for (String url : urls) System.out.write(java.net.URI.create(url).toURL().openStream().readAllBytes());
    System.out.flush();
} }"""


def pom(name, more=""):
    return f"""<project><modelVersion>4.0.0</modelVersion>{more}
    <groupId>corp</groupId><artifactId>{name}</artifactId><version>1</version><packaging>pom</packaging></project>"""


def child_of(name):
    parent = f"<groupId>corp</groupId><artifactId>{name}</artifactId><version>1</version><relativePath/>"
    return pom(f"child-of-{name}", f"<parent>{parent}</parent>")


def maven_repository(request):
    """It has a POM of every name."""
    content = pom(request.path.split("/")[-3]).encode() if ".pom" in request.path else b""
    if request.path.endswith(".sha1"):
        return Reply(hashlib.sha1(content).hexdigest().encode())
    return Reply(content, 200 if content else 404)


def copy_of_jdk(home):
    """The system's JDK with no link in it, as a download of one is."""
    real = Path(shutil.which("javac", path="/usr/bin")).resolve().parent.parent
    skipped = shutil.ignore_patterns("*.jsa", "src.zip", "*.password", "libatk-wrapper.so")
    for part in ("bin", "lib", "conf"):
        shutil.copytree(real / part, home / part, ignore=skipped, ignore_dangling_symlinks=True)
    return home


def stand_in_jdk(home):
    """Enough to be taken for one."""
    for name in ("bin/java", "lib/modules", "conf/net.properties"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("\n")
    (home / "bin/java").chmod(0o755)
    return home
