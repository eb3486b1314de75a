"""Does one job with dnf's library. It runs on the system's Python, so it imports nothing of containment's.

Its input and its last line of output are JSON objects. `job` is "sources", "plan" or "download". `image` is a
copy of an image's files. Of its settings, only the addresses and keys of the sources are used.
"""

import json
import os
import re
import sys
from typing import Any

import dnf  # type: ignore[import-not-found]
import rpm  # type: ignore[import-not-found]


def _base(order: dict[str, Any], image: str) -> Any:
    if image:  # its addresses could name the person's variables, and curl reads ~/.netrc
        for name in [name for name in os.environ if name.startswith("DNF") or name == "NETRC"]:
            del os.environ[name]
        os.environ["HOME"] = order["cache"]
    base = dnf.Base()
    settings = base.conf
    settings.read()
    settings.cachedir = settings.logdir = settings.persistdir = order["cache"]
    settings.install_weak_deps = False
    settings.obsoletes = False
    if not image:
        settings.substitutions.update_from_etc("/", settings.varsdir)
        settings.releasever = settings.releasever or dnf.rpm.detect_releasever("/") or ""
        base.read_all_repos()
        return base
    is_new = os.path.isdir(f"{image}/usr/lib/sysimage/rpm")
    rpm.addMacro("_dbpath", "/usr/lib/sysimage/rpm" if is_new else "/var/lib/rpm")
    settings.installroot = image
    settings.reposdir, settings.config_file_path = [f"{image}/etc/yum.repos.d"], os.devnull
    settings.excludepkgs = settings.includepkgs = []
    settings.releasever = dnf.rpm.detect_releasever(image) or ""
    settings.substitutions.update_from_etc(image)
    for theirs in dnf.conf.read.RepoReader(settings, {}):
        if theirs.enabled:
            ours = dnf.repo.Repo(theirs.id, settings)
            for option in ("baseurl", "metalink", "mirrorlist", "gpgcheck", "gpgkey", "priority"):
                if getattr(theirs, option) is not None:
                    setattr(ours, option, getattr(theirs, option))
            ours.repo_gpgcheck = False
            ours.username = ours.password = ours.sslclientcert = ours.sslclientkey = ""
            base.repos.add(ours)
    return base


def _sources(base: Any) -> list[dict[str, Any]]:
    return [
        {
            "id": repo.id,
            "urls": [url for url in (*repo.baseurl, repo.metalink, repo.mirrorlist) if url],
            "is_signed": bool(repo.gpgcheck),
            "keys": list(repo.gpgkey),
        }
        for repo in base.repos.iter_enabled()
    ]


def _survey(base: Any, order: dict[str, Any]) -> dict[str, Any]:
    own = []
    if order["image"]:
        rpm.delMacro("_dbpath")  # this machine may keep its database elsewhere than the image does
        own = _sources(_base(order, ""))
    return {"sources": _sources(base), "own_urls": [url for source in own for url in source["urls"]]}


class _ConfiguredKeys(dnf.callback.KeyImport):  # type: ignore[misc]
    """Lets a source's lists be checked with the keys that its settings name, which a new cache lacks."""

    def _confirm(self, *_: object) -> bool:
        return True


def _load(base: Any, order: dict[str, Any]) -> list[str]:
    """Load the permitted sources. Returns what went wrong with any of them."""
    trouble = []
    for repo in list(base.repos.iter_enabled()):
        if repo.id not in order["sources"]:
            repo.disable()
            continue
        repo.metadata_expire = 0 if order["refresh"] else -1
        if order["refresh"]:
            repo._repo.expire()
        repo.skip_if_unavailable = False
        if all(key.startswith("file:") for key in repo.gpgkey):
            repo._set_key_import(_ConfiguredKeys())
        if problem := _problem_in_loading(repo):
            trouble.append(problem)
            repo._repo.setSyncStrategy(dnf.repo.SYNC_ONLY_CACHE)
            if not order["refresh"] or _problem_in_loading(repo):  # old lists are better than none
                repo.disable()
    base.fill_sack()
    return trouble


def _problem_in_loading(repo: Any) -> str:
    try:
        repo.load()
    except dnf.exceptions.RepoError as error:
        return str(error)
    return ""


def _plan(base: Any, order: dict[str, Any]) -> dict[str, Any]:
    answer: dict[str, Any] = {"trouble": " ".join(_load(base, order)), "archives": [], "conflicts": []}
    everything = base.sack.query()
    named = everything.filter(name__eq=order["name"], arch__neq="src")
    if not named:
        providers = {each.name for each in everything.filter(provides=order["name"])}
        return answer | {"names": sorted({each.name for each in everything}), "providers": sorted(providers)}
    if named.installed():
        return answer
    base.goal.install(select=dnf.selector.Selector(base.sack).set(pkg=named), optional=False)
    base.resolve(allow_erasing=True)
    removed = {each.name: each.evr for each in base.transaction.remove_set}
    for each in base.transaction.install_set:
        algorithm, digest = each.returnIdSum()
        answer["archives"].append(
            {
                "name": each.name,
                "version": each.evr,
                "architecture": each.arch,
                "summary": each.summary,
                "size": each.downloadsize,
                "unpacked_size": each.installsize,
                "digest": f"{algorithm}:{digest}",
                "installed": removed.pop(each.name, ""),
            }
        )
    return answer | {"conflicts": sorted(removed)}


def _download(base: Any, order: dict[str, Any]) -> dict[str, Any]:
    trouble, chosen = _load(base, order), []
    for name, version, architecture, digest in order["archives"]:
        found = base.sack.query().available().filter(name__eq=name, evr=version, arch=architecture)
        same = [each for each in found if ":".join(each.returnIdSum()) == digest]
        if not same:
            return {"error": " ".join([f"No source has {name} {version} as it was shown.", *trouble])}
        if same[0].baseurl and order["image"]:
            return {"error": f"The list sends the download of {name} to another address."}
        same[0].repo.pkgdir = order["folder"]
        chosen.append(same[0])
    base.download_packages(chosen)
    imported = rpm.TransactionSet(base.conf.installroot).dbMatch("name", "gpg-pubkey")
    return {
        "files": [[each.localPkg(), each.repoid] for each in chosen],
        "keys": [each["description"] for each in imported],
    }


def main() -> None:
    order = json.load(sys.stdin)
    try:
        job = {"sources": _survey, "plan": _plan, "download": _download}[order["job"]]
        answer = job(_base(order, order["image"]), order)
    except (dnf.exceptions.Error, rpm.error) as error:
        answer = {"error": re.sub(r"\s+", " ", str(error))}
    print(f"\n{json.dumps(answer)}")


if __name__ == "__main__":
    main()
