"""Provides Gradle's properties and init scripts, with placeholders for their logins."""

import os
import re
from pathlib import Path

import javaproperties

from containment.host.agents.redaction import WITHHELD
from containment.host.toolchains import jvm_settings
from containment.host.toolchains.context import NOT_TEXT, ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint
from containment.host.toolchains.gradle_scripts import InitScript
from containment.host.toolchains.jdks import PROXY

_FROM_ENVIRONMENT = "ORG_GRADLE_PROJECT_"
_JDKS, _JDK = "org.gradle.java.installations.paths", "org.gradle.java.home"
_REPOSITORY = r"(?i)repo(?!rt)|mirror|maven|nexus|artifact|registry"
_DEFAULTS = {
    "gradle-core-api-*.jar": "org/gradle/api/artifacts/ArtifactRepositoryContainer.class",
    "gradle-dependency-management-*.jar": "org/gradle/api/internal/artifacts/BaseRepositoryFactory.class",
}


class Gradle:
    """The person's Gradle settings. `folder` is their GRADLE_USER_HOME, and `install` the Gradle they run."""

    def __init__(self, context: ToolContext, folder: Path, install: Path | None) -> None:
        self._context, self._folder, self._install = context, folder, install
        exported = {name: it for name, it in os.environ.items() if name.startswith(_FROM_ENVIRONMENT)}
        self._own = {name.removeprefix(_FROM_ENVIRONMENT): value for name, value in exported.items()}
        self._own |= self._read(folder / "gradle.properties")
        self._stand_ins: dict[str, str] = {}

    def _read(self, file: Path) -> dict[str, str]:
        content = self._context.content(file)
        found = {}
        line = 1
        try:
            for entry in javaproperties.parse(content.removeprefix(b"\xef\xbb\xbf")):
                if isinstance(entry, javaproperties.KeyValue):
                    if re.search(NOT_TEXT, entry.key + entry.value):
                        raise ValueError(entry.key)
                    found[entry.key] = entry.value
                line += entry.source.count("\n")
        except ValueError:
            reason = f"Line {line} has a \\u that is not a valid escape, or is not text."
            self._context.leave_out(f"the rest of {file}", reason, "Correct that line.")
        return found

    def system_properties(self) -> dict[str, str]:
        named = {name[11:]: value for name, value in self._own.items() if name.startswith("systemProp.")}
        return jvm_settings.system_properties(self._own.get("org.gradle.jvmargs", "")) | named

    def jdks(self) -> list[Path]:
        names = (self._own.get(_JDK, ""), *self._own.get(_JDKS, "").split(","))
        return [Path(name) for name in map(str.strip, names) if os.path.isabs(name)]

    def allow_defaults(self) -> None:
        jars = {
            jar: member
            for pattern, member in _DEFAULTS.items()
            for folder in ("lib", "lib/plugins")
            for jar in (self._install.glob(f"{folder}/{pattern}") if self._install else ())
        }
        jvm_settings.allow_defaults(self._context, "Gradle", jars)

    def provide(self, jdks: list[Path]) -> None:
        """Write the settings inside. `jdks` are those mounted where Gradle would not look for them."""
        files = self._context.provisions.home_files
        scripts = [*self._folder.glob("init.gradle*"), *self._folder.glob("init.d/*")]
        for file in sorted(file for file in scripts if file.name.endswith((".gradle", ".gradle.kts"))):
            if text := self._context.read(file):
                script = InitScript(self._context, file, text, self._own)
                files[f".gradle/{file.relative_to(self._folder)}"] = script.rewritten().encode()
                self._stand_ins = script.withheld | self._stand_ins | script.stand_ins
        self._allow_repositories()
        properties = self._usable() | {f"systemProp.{name}": value for name, value in PROXY.items()}
        if self._context.policy.image:
            properties = {name: value for name, value in properties.items() if name not in (_JDK, _JDKS)}
        elif jdks:
            properties[_JDKS] = ",".join(map(str, jdks))
        files[".gradle/gradle.properties"] = javaproperties.dumps(properties, timestamp=False).encode()

    def _allow_repositories(self) -> None:
        """Allow the repositories in the properties, and broker their logins.

        By convention `corpUrl` goes with `corpUsername` and `corpPassword`. But so does `jiraUrl`, so the
        name or the URL must suggest a repository.
        """
        users = (re.fullmatch(r"(?i)(.+?)[._]?user(name)?", name) for name in self._own)
        logins = {user[1]: (user[0], word) for user in users if user and (word := self._password(user[1]))}
        places: dict[str, list[HttpEndpoint]] = {}
        for name, url in self._own.items():
            prefix = max(filter(name.startswith, logins), key=len, default="")
            is_repository = re.search(_REPOSITORY, name + url if prefix else name)
            if is_repository and not name.startswith("systemProp.") and "://" in url:
                self._stand_ins[name], endpoint = jvm_settings.allow(self._context, "Gradle", url.strip())
                if endpoint and endpoint.login:
                    login = jvm_settings.login_of(endpoint)
                    jvm_settings.broker_login(self._context, "Gradle", [endpoint], *login)
                    self._stand_ins[name] = endpoint.url_with_placeholder
                elif endpoint and prefix:
                    places.setdefault(prefix, []).append(endpoint)
        for prefix, endpoints in places.items():
            user, password = (self._own[name] for name in logins[prefix])
            stand_ins = jvm_settings.broker_login(self._context, "Gradle", endpoints, user, password)
            self._stand_ins |= zip(logins[prefix], stand_ins, strict=True)

    def _password(self, prefix: str) -> str:
        pattern = rf"{re.escape(prefix)}[._]?(?i:pass(word)?|token|key)"
        return next((name for name in self._own if re.fullmatch(pattern, name)), "")

    def _usable(self) -> dict[str, str]:
        """The properties for use inside. A secret gets a stand-in, since a missing property fails a build."""
        properties, withheld = {}, []
        for name, value in self._own.items():
            if re.fullmatch(rf"systemProp\.({jvm_settings.REPLACED})", name):
                continue
            if name in self._stand_ins:
                value = self._stand_ins[name]
            elif name.lower().endswith(("jvmargs", "jvm.options")):
                value = jvm_settings.usable_options(self._context, name, value)
            elif name not in (_JDK, _JDKS) and jvm_settings.is_secret(name, value):
                value = WITHHELD
                withheld.append(name)
            properties[name] = value
        if withheld:
            advice = "A repository's NAMEUsername and NAMEPassword work once you set NAMERepoUrl beside them."
            what = f"{', '.join(withheld)} in Gradle's properties"
            self._context.leave_out(what, "It looks like a secret.", advice)
        if "systemProp.https.proxyHost" in self._own:
            jvm_settings.report_proxy(self._context, "Gradle's properties")
        return properties
