"""Provides Cargo's settings and caches: its sources and registries, their tokens, and build options."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from containment.host.agents.documents import (
    Document,
    as_table,
    find,
    get,
    key_path,
    overlay,
    put,
    remove,
    render,
)
from containment.host.agents.redaction import redact
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains import default_urls
from containment.host.toolchains.caches import at_home
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint, parse_endpoints
from containment.host.toolchains.layouts import RUSTUP, expand
from containment.host.toolchains.programs import programs_named, provide_program, read_head
from containment.host.toolchains.remotes import web_address
from containment.host.toolchains.settings_filter import filter_settings, pass_variables
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME

_ORIGIN = "Cargo's settings"
_VARIABLES = r"CARGO_(HOME|INCREMENTAL|ENCODED_\w+|(BUILD|PROFILE|NET|HTTP|TERM|TARGET|ALIAS|REGISTR\w+)_\w+)"
_BUILD_VARIABLES = r"RUST(FLAGS|DOCFLAGS|C_WRAPPER|C_WORKSPACE_WRAPPER|_BACKTRACE|UP_TOOLCHAIN)"
_HANDLED_VARIABLES = r"CARGO_(HOME|REGISTRIES_\w+_(INDEX|TOKEN)|\w+_CREDENTIAL_PROVIDERS?)"
_HANDLED = r"source|registries|registry\.(token|.*credential-providers?)|credential-alias|install|paths|patch"
_PROGRAMS = ("build.rustc-wrapper", "build.rustc-workspace-wrapper", "build.rustc", "target.*.linker")
_CHANNEL = r"""channel\s*=\s*["'](\w[\w.-]{0,60})["']|\A(\d[\d.]+|stable|nightly\S*)\Z"""
_INDEX_FILE = "config.json"
# What Cargo writes right in its home, or reads there.
_HOME_ENTRIES = "config.toml credentials.toml registry git .package-cache .package-cache-mutate .global-cache"


def cargo_home() -> Path:
    return Path(os.environ.get("CARGO_HOME") or expand("~/.cargo"))


def _file_in(folder: Path, name: str) -> Path:
    return folder / name if os.path.isfile(folder / name) else folder / f"{name}.toml"


def _is_persons(file: Path) -> bool:
    """Whether a file is the person's: not another user's in /tmp, nor an enclosing repository's."""
    holders = (it for it in file.parents if not Path.home().resolve().is_relative_to(it))
    return file.stat().st_uid in (0, os.getuid()) and not any(os.path.exists(it / ".git") for it in holders)


def _settings_files(context: ToolContext) -> list[Path]:
    """Cargo's settings files in rising precedence: its home's, then those above the project."""
    files = [_file_in(cargo_home(), "config")]
    for folder in reversed(context.checkout.parents):
        file = _file_in(folder / ".cargo", "config")
        if not os.path.isfile(file) or os.path.realpath(file) == os.path.realpath(files[0]):
            continue
        if _is_persons(file):
            files.append(file)
        else:
            reason = "It belongs to another repository or user."
            context.leave_out(str(file), reason, f"Copy what you need to {files[0]}.")
    return files


def _settings(context: ToolContext) -> Document:
    merged: Document = {}
    for file in _settings_files(context):
        document = context.document(file, ".toml")
        # A relative path starts beside the folder that holds the file.
        for pattern in ("source.*.directory", "source.*.local-registry", "patch.*.*.path", *_PROGRAMS):
            for place, value in list(find(document, key_path(pattern))):
                if isinstance(value, str) and ("/" in value or pattern not in _PROGRAMS):
                    put(document, place, os.path.normpath(file.parent.parent / value))
        if isinstance(paths := document.get("paths"), list):
            document["paths"] = [os.path.normpath(file.parent.parent / str(path)) for path in paths]
        for pattern in ("build.rustflags", "build.rustdocflags", "target.*.rustflags", "paths"):
            for place, value in list(find(document, key_path(pattern))):
                earlier = next((it for _, it in find(merged, place)), None)
                if isinstance(value, list) and isinstance(earlier, list):
                    put(document, place, earlier + value)
        if document.pop("include", None):
            context.leave_out(f"include in {file}", "Its files are not read.", "Move their settings here.")
        overlay(merged, document)
    return merged


def _named_registries(context: ToolContext, settings: Document) -> dict[str, Document]:
    named = {name: dict(as_table(entry)) for name, entry in as_table(settings.get("registries")).items()}
    logins = context.document(_file_in(cargo_home(), "credentials"), ".toml")
    if get(logins, "registry.token") or get(settings, "registry.token"):
        reason = "It is for publishing, and downloads do not need it."
        context.leave_out("the token of Cargo's default registry", reason, "Publish from the host.")
    overlay(named, {name: as_table(entry) for name, entry in as_table(logins.get("registries")).items()})
    spelling = {name.upper().replace("-", "_"): name for name in named}
    for variable in os.environ:
        if found := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_(INDEX|TOKEN)", variable):
            name = spelling.get(found[1], found[1].lower().replace("_", "-"))
            named.setdefault(name, {})[found[2].lower()] = os.environ[variable]
    return named


def _with_token(endpoint: HttpEndpoint, token: str) -> HttpEndpoint:
    """Add a token as the login. Cargo sends it as the whole header, so it includes any scheme."""
    scheme, _, login = token.strip().rpartition(" ")
    return replace(endpoint, login=login, bearer=scheme.lower() != "basic", bare=not scheme, label="cargo")


def _allow_registry(context: ToolContext, url: str, token: str = "") -> tuple[str, str]:
    """Allow one index. Returns its URL and its token for use inside."""
    place = url.removeprefix("sparse+").removeprefix("registry+")
    if place.startswith("file://"):
        context.show_folder("Cargo's index", Path(place.removeprefix("file://")))
        return url, ""
    is_sparse, address = url.startswith("sparse+"), web_address(place) or HttpEndpoint.parse(place)
    if not address:
        context.leave_out("an index of Cargo's", "It has no HTTP address.", "Name it by its full URL.")
    if not address or not (endpoint := context.endpoint("Cargo", address.url)):
        return "", ""
    endpoint = _with_token(endpoint, token) if token else replace(endpoint, login=address.login * is_sparse)
    is_brokered = context.allow("Cargo", endpoint, client=_INDEX_FILE if is_sparse else None)
    stand_in = endpoint.header(endpoint.placeholder) if is_brokered and token else ""
    if is_sparse:  # the URL names its folder in the cache, so it changes only for a login in it
        inside = endpoint.url_with_placeholder if is_brokered and not token else endpoint.url
        return f"sparse+{inside}", stand_in
    context.git_remotes[place] = "Cargo's index"
    return _without_login(place), stand_in


def _without_login(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@|^(ssh://[^/:@]*):[^/]*(@)", r"\1\2\3", url.partition("?")[0])


def _add_registries(context: ToolContext, settings: Document, inside: Document) -> dict[str, str]:
    """Allow the named registries, and add them to `inside`. Returns each index's URL inside."""
    urls: dict[str, str] = {}
    tokens: Document = {}
    for name, entry in _named_registries(context, settings).items():
        index, token = str(entry.get("index", "")), str(entry.get("token", ""))
        providers = entry.get("credential-provider") or get(settings, "registry.global-credential-providers")
        if token and not index:
            reason = "Your own settings do not say where that registry is."
            advice = f"Add its index under [registries.{name}] in {cargo_home() / 'config.toml'}."
            context.leave_out(f"Cargo's token for {name}", reason, advice)
        elif index and not token and providers not in (None, "cargo:token", ["cargo:token"]):
            what = f"Cargo's credential provider for {name}"
            advice = f"Export the token as CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN."
            context.leave_out(what, "It runs on the host, or reads a keyring.", advice)
        kept = {key: entry[key] for key in ("protocol",) if key in entry}
        if index:
            urls[index], stand_in = _allow_registry(context, index, token)
            kept |= {"index": urls[index]} if urls[index] else {}
            tokens |= {name: {"token": stand_in}} if stand_in else {}
        if kept:
            put(inside, ("registries", name), kept)
    if tokens:
        put(inside, ("registry", "global-credential-providers"), ["cargo:token"])
        context.provisions.home_files[".cargo/credentials.toml"] = render(".toml", {"registries": tokens})
    return urls


def _add_sources(context: ToolContext, settings: Document, inside: Document, urls: dict[str, str]) -> None:
    """Copy the `[source]` tables. An unusable one stays, so that Cargo fails and does not fall back."""
    for name, entry in as_table(settings.get("source")).items():
        kept: dict[str, Any] = {}
        for key, value in as_table(entry).items():
            if key == "registry":
                value = urls[value] if str(value) in urls else _allow_registry(context, str(value))[0]
            elif key == "git":
                if "replace-with" not in entry:
                    context.git_remotes[str(value)] = "Cargo's source"
                value = _without_login(str(value))
            elif key in ("directory", "local-registry"):
                context.show_folder("Cargo's source", Path(str(value)))
            elif key not in ("replace-with", "branch", "tag", "rev"):
                continue
            kept |= {key: value} if value else {}
        put(inside, ("source", redact(re.sub(r"://[^/]*@", "://", name))), kept)


def _add_overrides(context: ToolContext, settings: Document, inside: Document) -> None:
    """Copy `paths` and `[patch]`. Their folders are whole projects, so the person has to mount them."""
    paths = settings.get("paths")
    folders = list(paths) if isinstance(paths, list) else []
    inside |= {"paths": list(folders)} if folders else {}
    inside |= filter_settings(
        context, _ORIGIN, {"patch": as_table(settings.get("patch"))}, r"patch\..*\.path"
    )
    for place, folder in find(settings, ("patch", "*", "*", "path")):
        if _without_login(place[1]) == place[1]:
            put(inside, place, folder)
            folders.append(str(folder))
    reason = "Cargo's settings build with it in place of a crate."
    for folder in folders:
        if not Path(folder).is_relative_to(context.checkout) and not context.is_mounted(Path(folder)):
            context.provisions.left_out.append(LeftOut(folder, reason, "mounts", (folder,)))


def _preferences(context: ToolContext, settings: Document) -> Document:
    if context.policy.image:
        for key in filter(settings.__contains__, ("build", "target")):
            reason = "It is meant for the host's compiler, and the image has its own."
            context.leave_out(f"{key} in {_ORIGIN}", reason, "Set it in the project or the image.")
        return filter_settings(context, _ORIGIN, settings, f"{_HANDLED}|build|target")
    named = (found for pattern in _PROGRAMS for found in find(settings, key_path(pattern)))
    programs = {place: it for place, it in named if os.path.isabs(str(it)) and os.path.isfile(str(it))}
    for place in programs:
        remove(settings, place)
    inside = filter_settings(context, _ORIGIN, settings, _HANDLED)
    for place, program in programs.items():
        if not context.is_in_project(Path(program)):
            context.provisions.add(replace(provide_program(Path(program)), path=[]))
        put(inside, place, program)
    return inside


def _report_missing_toolchain(context: ToolContext, folders: Sequence[str]) -> None:
    """Report a toolchain that the project wants, and that rustup would install on first use outside."""
    root = RUSTUP.root()
    if context.policy.image or not any(programs_named("rustup", folders)):
        return
    installed = os.listdir(f"{root}/toolchains") if os.path.isdir(f"{root}/toolchains") else []
    for file in context.projects.files("rust-toolchain.toml", "rust-toolchain"):
        text = read_head(file).decode("utf-8-sig", "replace").strip()
        wanted = re.search(_CHANNEL, text)
        channel = wanted and (wanted[1] or wanted[2])
        if channel and not any(f"{name}-".startswith(f"{channel}-") for name in installed):
            reason = "It is not installed, and rustup's folder is read-only inside."
            context.leave_out(f"Rust {channel}", reason, "Install it on the host with rustup.")


def add_cargo(context: ToolContext, folders: Sequence[str]) -> None:
    is_used, earlier = context.projects.uses("Cargo.toml"), len(context.provisions.left_out)
    pass_variables(context, _VARIABLES, _HANDLED_VARIABLES)
    if not context.policy.image:
        pass_variables(context, _BUILD_VARIABLES)
    settings = _settings(context)
    inside = _preferences(context, settings)
    _add_sources(context, settings, inside, _add_registries(context, settings, inside))
    _add_overrides(context, settings, inside)
    if context.git_remotes:  # Cargo's own git cannot answer a demand for a login once it is given a CA
        put(inside, ("net", "git-fetch-with-cli"), True)
    if inside:
        context.provisions.home_files[".cargo/config.toml"] = render(".toml", inside)
    if not is_used:
        del context.provisions.left_out[earlier:]  # nothing here would miss them
        return
    if context.policy.downloads and not get(settings, "source.crates-io.replace-with"):
        for endpoint in parse_endpoints(default_urls.cargo_index(folders)):
            context.allow("Cargo", endpoint, own=False, client=_INDEX_FILE)
    _report_missing_toolchain(context, folders)
    context.caches += [
        at_home("Cargo's crates", cargo_home() / "registry", ".cargo/registry", "index/*/.git/FETCH_HEAD"),
        at_home("Cargo's git dependencies", cargo_home() / "git", ".cargo/git", "db/*/FETCH_HEAD"),
    ]
    context.provisions.path.append(str(HOME / ".cargo/bin"))


def keep_builds_fresh(found: Provisions, checkout: Path) -> None:
    """Give Cargo's home its host path inside, since Cargo rebuilds a crate whose source has moved."""
    home, shown = cargo_home(), {mount.target for mount in found.mounts}
    has_builds = any(path.name == "target" and path.is_relative_to(checkout) for path in shown)
    if not has_builds or HOME / ".cargo/registry" not in shown:
        return
    if home != home.resolve() or is_system(home) or any(map(home.is_relative_to, (checkout, HOME))):
        return
    found.links |= {home / name: str(HOME / ".cargo" / name) for name in _HOME_ENTRIES.split()}
    found.environment |= {"CARGO_HOME": str(home), "CARGO_INSTALL_ROOT": str(HOME / ".cargo")}
    if HOME / ".cargo/git" not in shown:
        found.first_home_files[".cargo/git/.keep"] = b""  # Cargo cannot make a folder through a link
