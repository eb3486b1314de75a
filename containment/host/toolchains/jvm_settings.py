"""Helpers that Maven and Gradle share: for repositories, logins, secrets and JVM options."""

import base64
import os
import re
import shlex
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from containment.host.agents.redaction import WITHHELD, is_secret_name, may_hold_secret
from containment.host.provisions import Provisions
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint, basic_login, parse_endpoints
from containment.host.toolchains.result_cache import CachedResult
from containment.host.toolchains.settings_filter import has_login
from containment.policy.left_out import LeftOut

# Properties that are dropped, since the sandbox has its own proxy, keystore and HOME.
REPLACED = r"(https?\.|socks)(?i:(non)?proxy)\w*|javax\.net\.ssl\.trustStore\w*|user\.home|maven\.repo\.local"


def is_secret(name: str, value: str) -> bool:
    if value.lower() in ("", "true", "false") or re.fullmatch(r"\$\{[\w.-]+\}", value):
        return False
    is_named = is_secret_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return is_named or has_login(value) or may_hold_secret(value)


def split_options(options: str) -> list[str]:
    try:
        return shlex.split(options)
    except ValueError:
        return options.split()


def system_properties(options: str) -> dict[str, str]:
    pairs = (word[2:].partition("=") for word in split_options(options) if word.startswith("-D"))
    return {name: value for name, _, value in pairs}


def usable_options(context: ToolContext, where: str, options: str) -> str:
    """The JVM options less those that hold a secret, or name a file whose absence would stop the JVM."""
    kept: list[str] = []
    dropped = []
    for word in split_options(options):
        name, _, value = word.partition("=")
        if re.fullmatch(f"-D({REPLACED})", name):
            continue
        names_file = re.search(r"(^|[:=,])(~?/(?!/|dev/|tmp\b)|@)", word)
        if not names_file and not is_secret(name[2:], value or word):
            kept.append(f'"{word}"' if " " in word else word)
        elif word.startswith("-"):
            dropped.append(re.split("[=:/]", word)[0])
        elif kept:  # the value of the option before it
            dropped.append(kept.pop())
    if dropped:
        what = f"{', '.join(dropped)} in {where}"
        reason = "It names a file outside, or seems to hold a secret."
        advice = "Give the option inside, and show the file that it names with --mount PATH."
        context.leave_out(what, reason, advice)
    return " ".join(kept)


def allow(context: ToolContext, tool: str, url: str) -> tuple[str, HttpEndpoint | None]:
    """Allow downloads from a repository. Returns its URL for use inside, and its endpoint with any login."""
    if endpoint := context.endpoint(tool, url):
        context.allow(tool, replace(endpoint, login=""))
        return endpoint.url, endpoint
    if refused := HttpEndpoint.parse(url):  # it must fail, and not give way to another repository
        return f"{refused.scheme}://{refused.netloc}/{WITHHELD}", None
    if url.startswith("file:"):
        path = re.sub("^file:/*", "/", url)
        if os.path.isdir(path) and not context.is_mounted(Path(path)):
            reason = f"{tool}'s settings name it as a repository, and it is not searched for secrets."
            context.provisions.left_out.append(LeftOut(path, reason, "mounts", (path,)))
    return WITHHELD if may_hold_secret(url) and not url.startswith("file:") else url, None


def report_proxy(context: ToolContext, where: str) -> None:
    if not {"https_proxy", "HTTPS_PROXY"} & set(os.environ):
        reason = "The gateway makes the connections, and takes its proxy from the environment."
        context.leave_out(f"the proxy in {where}", reason, "Export it as HTTPS_PROXY.")


def _broker(
    context: ToolContext, tool: str, places: Sequence[HttpEndpoint], login: HttpEndpoint, header: str
) -> str:
    """Broker a login, with one placeholder for all its repositories on the first one's host."""
    paths = tuple(f"{it.path.rstrip('/')}/*" for it in places if it.target == login.target)
    if context.policy.downloads:
        credential = replace(login.credential(tool, paths), headers=(header,))
        context.provisions.add(Provisions(credentials=[credential]))
    return login.placeholder


def broker_login(
    context: ToolContext, tool: str, places: Sequence[HttpEndpoint], user: str, password: str
) -> tuple[str, str]:
    """Broker a user name and password. Returns the pair for use inside."""
    login = replace(places[0], login=basic_login(user, password))
    placeholder = _broker(context, tool, places, login, "authorization")
    name, _, word = base64.b64decode(placeholder).decode().partition(":")
    return name, word


def broker_header(
    context: ToolContext, tool: str, places: Sequence[HttpEndpoint], name: str, value: str
) -> str:
    """Broker a header's value. Returns the value for use inside."""
    scheme, secret = value.rpartition(" ")[::2] if name.lower() == "authorization" else ("", value)
    # The header's name makes its placeholder differ from the others of this repository.
    login = replace(places[0], path=f"{places[0].path}#{name}", login=secret, bearer=scheme != "Basic")
    return f"{scheme} {_broker(context, tool, places, login, name.lower())}".lstrip()


def login_of(endpoint: HttpEndpoint) -> tuple[str, str]:
    """The user name and password that an endpoint's URL held."""
    user, _, password = os.fsdecode(base64.b64decode(endpoint.login)).partition(":")
    return user, password


def allow_defaults(context: ToolContext, tool: str, jars: dict[Path, str]) -> None:
    """Allow a tool's built-in repositories. `jars` maps each jar to the member that spells them out."""

    def read() -> tuple[list[str], list[Path]]:
        urls = []
        for jar, member in jars.items():
            try:
                with zipfile.ZipFile(jar) as archive:
                    content = archive.read(member)
            except (OSError, KeyError, zipfile.BadZipFile):
                continue
            # In a class file, a constant starts with its type and length.
            before = rb"\x01\0[\s\S]" if member.endswith(".class") else b"<url>"
            urls += re.findall(before + rb"(https://[\w./-]+)", content)
        return [url.decode() for url in dict.fromkeys(urls)], [jar.resolve() for jar in jars]

    if jars and context.policy.downloads:
        for endpoint in parse_endpoints(CachedResult("repositories", list(map(str, jars))).get(read)):
            context.allow(tool, endpoint, own=False)
