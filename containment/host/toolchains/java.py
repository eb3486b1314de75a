"""Makes the person's JDKs, and the settings and caches of Maven, Gradle and sbt, work in the sandbox."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from containment.directories import own_directories
from containment.host import certificates, keystores
from containment.host.provisions import Provisions
from containment.host.toolchains import jdks, jvm_settings, layouts
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.programs import programs_named
from containment.policy.plan import HOME, Access, Mount

# What a project's build is written in. sbt and Clojure's tools read Maven's repository too.
_BUILD_FILES = {
    "maven": ("pom.xml",),
    "gradle": ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts"),
    "sbt": ("build.sbt",),
    "clojure": ("deps.edn", "project.clj"),
}
_MAX_FOLDERS = 100  # that are searched for build files
_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "MAVEN_ARGS", "GRADLE_OPTS")
_HOME_VARIABLES = r"(JAVA|JDK|GRAALVM)\w*_HOME\w*"


def _build_tools(checkout: Path, ignored: list[str]) -> set[str]:
    """The build tools that the project uses: at its top, right below it, or wherever a build left output."""
    outputs = (name for name in ignored if re.search(r"(^|/)(target|build|\.gradle)/$", name))
    folders = [checkout, Path.cwd(), *((checkout / name).parent for name in outputs)]
    with contextlib.suppress(OSError):
        folders += (Path(it.path) for it in list(os.scandir(checkout)) if it.is_dir(follow_symlinks=False))
    names: set[str] = set()
    for folder in list(dict.fromkeys(folders))[:_MAX_FOLDERS]:
        with contextlib.suppress(OSError):
            names.update(os.listdir(folder))
    return {tool for tool, files in _BUILD_FILES.items() if not names.isdisjoint(files)}


def _install_of(
    context: ToolContext, program: str, folders: Sequence[str], library: str, wrappers: Path
) -> Path | None:
    """Find a build tool's folder: on PATH, or else the last by name of a wrapper or version manager."""
    on_path = (found.resolve().parent.parent for found in programs_named(program, folders))
    roots = layouts.ASDF.root(), layouts.MISE.root()
    name = "maven" if program == "mvn" else program
    places = [(wrappers, "*/*"), (wrappers, "*/*/*")]
    places += ((Path(root, "installs", name), depth) for root in roots for depth in ("*", "*/*"))
    others = (it for folder, depth in places for it in sorted(folder.glob(depth), reverse=True))
    found = next((it for it in chain(on_path, others) if any(it.glob(f"lib/{library}"))), None)
    return None if found and context.is_in_project(found) else found


def _has_maven_with_settings(folders: Sequence[str]) -> bool:
    """Whether a Maven on PATH has settings in its own folder. Mounting that would expose their logins."""
    files = (it.resolve().parent.parent / "conf/settings.xml" for it in programs_named("mvn", folders))
    return any(os.path.isfile(file) and not file.resolve().is_relative_to("/etc") for file in files)


def _installed_jdks(gradle: Path, builds_with_java: bool) -> list[Path]:
    """Where the system's JDKs may be; for a Java project, those of version managers and IDEs too."""
    patterns = ["/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*"]
    for root in (manager.root() for manager in (layouts.MISE, layouts.ASDF, layouts.SDKMAN)):
        if builds_with_java or root in os.environ.get("PATH", ""):  # on PATH, they are mounted anyway
            patterns += (f"{root}/{folder}/java/*" for folder in ("candidates", "installs"))
    if builds_with_java:
        patterns += (f"{Path.home()}/.jdks/*", f"{gradle}/jdks/*", f"{gradle}/jdks/*/*")
    return [Path(home) for pattern in patterns for home in sorted(glob.glob(pattern))]


def _add_trusted_cas(context: ToolContext, homes: list[Path], properties: dict[str, str]) -> None:
    """Collect the root certificates that the person's Java trusts, for the sandbox's keystore."""
    stores = dict.fromkeys(filter(None, map(jdks.keystore_of, homes)), keystores.DEFAULT_PASSWORD)
    if os.path.isabs(named := properties.get("javax.net.ssl.trustStore", "")):
        password = properties.get("javax.net.ssl.trustStorePassword", keystores.DEFAULT_PASSWORD)
        stores[Path(os.path.realpath(named))] = password
    for store, password in stores.items():
        roots = {} if context.is_in_project(store) else jdks.roots_in(store, password)
        context.provisions.java_roots |= roots
        if not roots:
            reason = "It lies in the project, or is not a JKS or PKCS12 keystore that its password opens."
            advice = "Put your own CAs in a PEM file, and name that in SSL_CERT_FILE."
            context.leave_out(f"the CAs in {store}", reason, advice)


def _add_jdks(context: ToolContext, homes: list[Path]) -> None:
    """Mount the JDKs, if possible with their trust and proxy settings overridden by the session's."""
    provisions, with_overrides = context.provisions, certificates.can_override(context.policy)
    try:
        provisions.add(jdks.provide_jdks(homes, with_overrides=with_overrides))
    except OSError as error:
        provisions.add(jdks.provide_jdks(homes, with_overrides=False))
        provisions.add(Provisions(left_out=[certificates.cannot_override(error)]))


def _add_options(context: ToolContext) -> None:
    environment, policy = context.provisions.environment, context.policy
    for name in _OPTIONS:
        given = "" if name in policy.environment else os.environ.get(name, "")
        if options := jvm_settings.usable_options(context, name, given):
            environment[name] = options
    if not certificates.can_override(policy):
        properties = jdks.PROXY | {"javax.net.ssl.trustStore": certificates.KEYSTORE, "user.home": HOME}
        words = [f'"-D{name}={value}"' for name, value in properties.items()]
        environment[_OPTIONS[0]] = " ".join(filter(None, [environment.get(_OPTIONS[0]), *words]))


def _add_cache(context: ToolContext, origin: str, folder: Path, place: str) -> None:
    """Mount a cache copy-on-write at `place` in HOME, where its tool looks, or report why not."""
    real, policy = Path(os.path.realpath(folder)), context.policy
    if not folder.is_absolute() or not os.path.isdir(real) or context.is_in_project(folder):
        return
    private = Path.home() / ".m2/settings.xml", Path.home() / ".ssh", context.checkout, *own_directories()
    if any(Path(os.path.realpath(path)).is_relative_to(real) for path in private):
        reason, advice = "That folder holds more than a cache.", "Give the cache a folder of its own."
    elif policy.level != "standard":
        reason = f"Your projects share it, and the level {policy.level} shows nothing of other projects."
        advice = "Use --level standard."
    elif not policy.capabilities.copy_on_write:
        reason, advice = f"The {policy.backend} backend has no copy-on-write.", "Use another backend."
    else:
        context.provisions.mounts.append(Mount(real, HOME / place, Access.COPY_ON_WRITE, origin))
        return
    context.leave_out(f"{origin} ({folder})", reason, advice)


def _add_caches(context: ToolContext, tools: set[str], repository: Path, gradle: Path) -> None:
    """Mount the caches. Of Gradle's, only downloads: the rest hold compiled init scripts, with logins."""
    home = Path.home()
    if tools:
        _add_cache(context, "Maven's repository", repository, ".m2/repository")
    if "maven" in tools:
        _add_cache(context, "Maven's distributions", home / ".m2/wrapper/dists", ".m2/wrapper/dists")
    if "gradle" in tools:
        _add_cache(context, "Gradle's modules", gradle / "caches/modules-2", ".gradle/caches/modules-2")
        _add_cache(context, "Gradle's distributions", gradle / "wrapper/dists", ".gradle/wrapper/dists")
    if "sbt" in tools:
        coursier = os.environ.get("COURSIER_CACHE") or layouts.expand("$CACHE/coursier/v1")
        _add_cache(context, "Coursier's cache", Path(coursier), ".cache/coursier/v1")
        _add_cache(context, "sbt's own libraries", home / ".sbt/boot", ".sbt/boot")


def add_java(context: ToolContext, folders: Sequence[str], ignored: Callable[[], list[str]]) -> None:
    """Add all that Java needs. `folders` are those on PATH; `ignored` gives the checkout's ignored paths."""

    def usable_jdks(homes: list[Path]) -> list[Path]:
        return [it for it in homes if it.is_absolute() and jdks.is_jdk(it) and not context.is_in_project(it)]

    m2, policy = Path.home() / ".m2", context.policy
    gradle_home = Path(os.environ.get("GRADLE_USER_HOME") or Path.home() / ".gradle").absolute()
    named = {name: Path(path) for name, path in os.environ.items() if re.fullmatch(_HOME_VARIABLES, name)}
    named = {name: home for name, home in named.items() if usable_jdks([home])}
    java = next(programs_named("java", folders), None)
    chosen = usable_jdks([*named.values(), *([java.resolve().parent.parent] if java else [])])
    tools = _build_tools(context.checkout, ignored())
    properties = jvm_settings.system_properties(" ".join(os.environ.get(name, "") for name in _OPTIONS))
    repository = m2 / "repository"
    # Importing the code for Maven and Gradle only where it is used saves 30 ms of a 320 ms start.
    if tools or os.path.lexists(m2 / "settings.xml") or _has_maven_with_settings(folders):
        from containment.host.toolchains.maven import Maven

        install = _install_of(context, "mvn", folders, "maven-model-builder*", m2 / "wrapper/dists")
        maven = Maven(context, install)
        chosen += usable_jdks(maven.jdks())
        repository = maven.repository
        if tools - {"gradle"}:
            maven.allow_default()
        maven.provide()
    gradle = None
    if "gradle" in tools or any(gradle_home.glob("gradle.properties")) or any(gradle_home.glob("init.*")):
        from containment.host.toolchains.gradle import Gradle

        install = _install_of(context, "gradle", folders, "gradle-core-*", gradle_home / "wrapper/dists")
        gradle = Gradle(context, gradle_home, install)
        chosen += usable_jdks(gradle.jdks())
        properties = gradle.system_properties() | properties
    homes = [] if policy.image else chosen + usable_jdks(_installed_jdks(gradle_home, bool(tools)))
    if homes:
        _add_jdks(context, list(dict.fromkeys(homes)))
        context.provisions.environment |= {name: str(home) for name, home in named.items()}
    if gradle:
        gradle.provide(list(dict.fromkeys(home.resolve() for home in homes)))
        if "gradle" in tools:
            gradle.allow_defaults()
    _add_trusted_cas(context, chosen, properties)
    _add_options(context)
    _add_caches(context, tools, Path(properties.get("maven.repo.local", repository)), gradle_home)
    for script in (Path.home() / ".mavenrc", Path("/etc/mavenrc")):
        if "maven" in tools and os.path.exists(script):
            advice = "Export JAVA_HOME and MAVEN_OPTS instead; they are passed on."
            context.leave_out(str(script), "It is a script for the host, and is not run inside.", advice)
