"""git, run on the helper's own git directory. The agent's index and objects are read only as data."""

import os

_PATIENCE = 120  # a pipe in the place of one of git's files would block it for ever


class OwnGit:
    def __init__(self, directory: str, tree: str, private: str) -> None:
        self._tree = tree
        self._private = private
        self._environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": directory,
            "GIT_WORK_TREE": tree,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }

    def run(self, *words: str, input: bytes = b"", ok: tuple[int, ...] = (0,), **variables: str) -> bytes:
        import subprocess

        try:
            result = subprocess.run(
                ["git", *words],
                input=input,
                capture_output=True,
                cwd=self._tree,
                env=self._environment | variables,
                timeout=_PATIENCE,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"git {words[0]} did not finish") from None
        if result.returncode not in ok:
            raise OSError(f"git {words[0]}: {result.stderr.decode(errors='replace').strip()[:500]}")
        return result.stdout

    def ignored(self, paths: list[str]) -> set[str]:
        if not paths:
            return set()
        question = os.fsencode("".join(f"./{path}\0" for path in paths))  # "./" switches off pathspec magic
        answer = self.run("check-ignore", "--no-index", "--stdin", "-z", input=question, ok=(0, 1))
        return {path[2:] for path in os.fsdecode(answer).split("\0")}

    def indexed(self) -> set[str]:
        """What the agent has added to git, if its index can be read."""
        if not os.path.isfile(f"{self._private}/index"):
            return set()
        answer = self.run("ls-files", "-z", ok=(0, 128), GIT_INDEX_FILE=f"{self._private}/index")
        return set(os.fsdecode(answer).split("\0")[:-1])

    def pack(self, wanted: list[str], had: list[str]) -> bytes:
        revisions = "".join([*(f"{tip}\n" for tip in wanted), *(f"^{tip}\n" for tip in had)]).encode()
        options = ("--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-any")
        return self.run(
            "pack-objects",
            *options,
            input=revisions,
            GIT_ALTERNATE_OBJECT_DIRECTORIES='"{}/objects"'.format(
                self._private.replace("\\", "\\\\").replace('"', '\\"')
            ),
        )
