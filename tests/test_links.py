"""Every relative link in the manual leads to a file, and to one of its headings."""

import re
from pathlib import Path

from support import ROOT


def prose(page: Path) -> str:
    """The page without its code blocks, in which a comment would pass for a heading."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them: a heading in lower case, without punctuation, and - for a space."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def test_the_manual_has_no_broken_link():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]
    assert [(page.name, link) for page in pages for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# Why `sharp` holds\n```sh\n# comment\n```\n"
        "[a](#why-sharp-holds) [b](a.md#comment) ![c](gone.png) [d](a.md) [e](https://a.example)"
    )
    assert broken_links(page) == ["a.md#comment", "gone.png"]
