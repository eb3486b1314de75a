"""Checks and stores the files that the helper sends."""

from collections.abc import Iterable, Iterator

from containment.inside.channel import Message
from containment.inside.workspace.entries import MAX_PATH_LENGTH, Entry, can_save, size_of
from containment.workspace.git import Content, Git
from containment.workspace.helper import Frame, whole_files


def names_in(answer: Message, key: str) -> list[str]:
    return sorted(str(name)[:MAX_PATH_LENGTH] for name in answer.get(key, ()))


def receive_files(frames: Iterable[Frame], git: Git) -> tuple[dict[str, Entry | None], Message, int]:
    """The edits, the helper's last frame, and how many bytes came."""
    edits: dict[str, Entry | None] = {}
    written: list[tuple[str, str]] = []
    answer: Message = {}
    sizes: list[int] = []

    def contents() -> Iterator[Content]:
        for message, content in whole_files(frames, git.temporary_file):
            if "item" not in message:
                answer.update(message)
            elif message.get("mode") is None:
                edits[str(message["item"]).replace("\0", "")] = None
            elif can_save(path := str(message["item"]), mode := str(message["mode"])):
                written.append((path, mode))
                sizes.append(size_of(content))
                yield content

    blobs = git.write(contents())
    edits |= {path: (mode, blob) for (path, mode), blob in zip(written, blobs, strict=True)}
    return edits, answer, sum(sizes)
