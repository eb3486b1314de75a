"""Pull requests on GitHub, through `gh`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from containment.forge.client import ForgeClient, PullRequest, Remark
from containment.forge.description import Description
from containment.forge.remote import HostedRepository

_FAILED = ("failure", "error", "timed_out", "action_required", "startup_failure")
_QUOTED_LINES = 4
_WITH_ESCAPES = "--allow-escape-sequences"
# The REST API does not tell which threads are resolved.
_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      nodes { isResolved comments(first: 1) { nodes { id } } }
      pageInfo { hasNextPage endCursor }
} } } }"""


def _request(found: Any) -> PullRequest:
    state = "merged" if found.get("merged_at") else str(found["state"])
    commit, target = str(found["head"]["sha"]), str(found["base"]["ref"])
    return PullRequest(int(found["number"]), str(found["html_url"]), state, commit, target)


def _owner(path: str) -> str:
    return path.partition("/")[0]


def _author(found: Any) -> str:
    standing = str(found.get("author_association") or "none").lower().replace("_", " ")
    name = (found.get("user") or {}).get("login", "a deleted user")
    return f"{name} ({'not a member' if standing == 'none' else standing})"


class GitHubClient(ForgeClient):
    tool, brand, host_variable = "gh", "github", "GH_HOST"
    usual_host, token_variables = "github.com", ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")

    @property
    def _api(self) -> str:
        return f"repos/{quote(self._target.path)}"

    def _name(self, repository: HostedRepository) -> str:
        """Return the present OWNER/NAME."""
        return str(self._about(f"repos/{quote(repository.path)}")["full_name"])

    @property
    def _head(self) -> str:
        return f"{_owner(self._name(self._source))}:{self._branch}"

    def get(self, number: int) -> PullRequest:
        with self._reading():
            return _request(self._get(f"{self._api}/pulls/{number}"))

    def search(self) -> list[PullRequest]:
        with self._reading():
            query = urlencode({"head": self._head, "state": "all"})
            ours = self._name(self._source), self._branch  # one owner may have a repository and its fork
            return [
                _request(each)
                for each in self._list(f"{self._api}/pulls?{query}")
                if ((each["head"]["repo"] or {}).get("full_name"), each["head"]["ref"]) == ours
            ]

    def create(self, target: str, description: Description, *, draft: bool) -> PullRequest:
        with self._reading():
            fields = {"head": self._head, "base": target, "draft": draft, **description._asdict()}
            source, base = self._name(self._source), self._name(self._target)
            if source != base and _owner(source) == _owner(base):
                fields["head_repo"] = source
            return _request(self._post(f"repos/{quote(base)}/pulls", fields))

    def form_address(self, target: str, description: Description | None) -> str:
        fork = "" if self._source.path == self._target.path else f"{self._source.path.replace('/', ':')}:"
        head = f"{fork}{self._branch}"
        query = urlencode({"expand": 1, **(description._asdict() if description else {})})
        return (
            f"{self._target.site}/{self._target.path}/compare/{quote(target)}...{quote(head, '/:')}?{query}"
        )

    def _comments(self, number: int) -> Iterator[Remark]:
        for each in self._list(f"{self._api}/issues/{number}/comments"):
            yield Remark(f"comment-{each['id']}", f"Comment by {_author(each)}", each["body"] or "")
        for each in self._list(f"{self._api}/pulls/{number}/reviews"):
            if each["body"] and each["state"] not in ("PENDING", "DISMISSED"):
                verdict = each["state"].lower().replace("_", " ")
                yield Remark(f"review-{each['id']}", f"Review by {_author(each)}: {verdict}", each["body"])
        on_lines = list(self._list(f"{self._api}/pulls/{number}/comments"))
        firsts = set(self._resolved_threads(number)) if on_lines else set()
        resolved = {each["id"] for each in on_lines if each["node_id"] in firsts}
        for each in on_lines:
            if (each.get("in_reply_to_id") or each["id"]) in resolved:
                continue
            line = each.get("line") or each.get("original_line")
            place = f"{each['path']}:{line}" if line else each["path"]
            quoted = (each.get("diff_hunk") or "").split("\n")[1:][-_QUOTED_LINES:]
            text = "\n".join([*(f"    {row}" for row in quoted), each["body"] or ""])
            yield Remark(f"line-{each['id']}", f"Comment by {_author(each)} on {place}", text)

    def _resolved_threads(self, number: int) -> Iterator[str]:
        """Yield the node id of each one's first comment."""
        owner, _, name = self._name(self._target).partition("/")
        variables = {"owner": owner, "name": name, "number": number, "after": None}
        for _page in self._page_numbers():
            answer = self._post("graphql", {"query": _THREADS, "variables": variables})
            threads = answer["data"]["repository"]["pullRequest"]["reviewThreads"]
            for thread in threads["nodes"]:
                yield from (first["id"] for first in thread["comments"]["nodes"] if thread["isResolved"])
            if not threads["pageInfo"]["hasNextPage"]:
                return
            variables["after"] = threads["pageInfo"]["endCursor"]

    def _failed_checks(self, request: PullRequest) -> Iterator[Remark]:
        commit = quote(request.commit, "")
        for each in self._list(f"{self._api}/commits/{commit}/check-runs", "check_runs"):
            if each["conclusion"] in _FAILED:
                parts = [(each.get("output") or {}).get(name) for name in ("title", "summary", "text")]
                if (each.get("app") or {}).get("slug") == "github-actions":
                    log = f"{self._api}/actions/jobs/{int(each['id'])}/logs"
                    parts.append(self._log_end(log, "##[error]", *self._log_options))
                text = "\n".join(filter(None, parts))
                yield Remark(f"check-{each['id']}", f"Failed check: {each['name']}", text)
        for each in self._list(f"{self._api}/commits/{commit}/status", "statuses"):
            if each["state"] in _FAILED:
                text = "\n".join(filter(None, [each.get("description"), each.get("target_url")]))
                yield Remark(f"status-{each['id']}", f"Failed check: {each['context']}", text)

    @cached_property
    def _log_options(self) -> list[str]:
        # A log has colours. A newer gh prints those only with this option, and an older one lacks it.
        return [_WITH_ESCAPES] if _WITH_ESCAPES in self._run("api", "--help").text else []
