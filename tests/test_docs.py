"""The manual's links lead somewhere, its commands are valid, and the README lists every page."""

import itertools
import re
import shlex

import pytest
from markdown_it import MarkdownIt

from containment.cli.commands import COMMANDS
from containment.cli.main import parser_for
from tests.support.person import PROJECT

README = PROJECT / "README.md"
PAGES = sorted(PROJECT.glob("docs/*.md"))


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """Each relative link and image, as the path that it leads to and its anchor."""
    for token in (child for block in parsed(page) for child in block.children or ()):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and ":" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """Those that GitHub makes of the headings."""
    tokens = parsed(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, PROJECT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def examples(page):
    """The arguments of each line of a shell block that runs `containment` on the host."""
    blocks = (token.content for token in parsed(page) if token.type == "fence" and token.info == "sh")
    for line in "".join(blocks).splitlines():
        if found := re.match(r"(\w+=\S+ )?containment (?!request )(.*)", line):
            words = shlex.split(found[2], comments=True)
            yield list(itertools.takewhile(lambda word: word not in (">", "&&"), words))


def test_every_example_is_a_valid_command_line():
    lines = [words for page in (README, *PAGES) for words in examples(page)]
    assert len(lines) > 150
    for words in lines:
        name = words[0] if words and words[0] in COMMANDS else None
        parser_for(name).parse_args(words[1:] if name else words)


def test_the_readme_links_to_every_page():
    assert PAGES and set(PAGES) <= {path for path, _ in links(README)}


def test_every_page_that_the_code_names_exists():
    sources = [*PROJECT.glob("containment/**/*.py"), *PROJECT.glob("scripts/*.py")]
    named = {name for source in sources for name in re.findall(r"\bdocs/[\w-]+\.md", source.read_text())}
    assert named and not [name for name in named if not (PROJECT / name).exists()]


def test_every_file_that_the_architecture_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (PROJECT / "docs/architecture.md").read_text())
    missing = [
        it for it in named if not (PROJECT / ("" if it.startswith("tests/") else "containment") / it).exists()
    ]
    assert named and not missing
