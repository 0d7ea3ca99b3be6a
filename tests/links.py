#!/usr/bin/env python3
"""Checks the manual's relative links and anchors, and the pages that src/ and config/ mention.

Prints each broken link as FILE:LINE, and exits with 1 if there is any. Links to other sites are
not followed.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
PAGES_OUTSIDE_DOCS = ["README.md", "CHANGELOG.md", "tests/data/README.md"]
SOURCE_FOLDERS = ["src", "config"]

FENCED_BLOCK = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`\n]*`")
INLINE_LINK = re.compile(r"\]\((?P<target>[^)\s]*)[^)]*\)")
LINK_DEFINITION = re.compile(r"^ *\[[^\]\n]+\]: +(?P<target>\S+)", re.MULTILINE)
HEADING = re.compile(r"^#{1,6} +(.*?) *$", re.MULTILINE)
URL_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:")
# The look-behind leaves out the docs/ folders of other sites' URLs.
MENTION = re.compile(r"(?<![\w-]/)\b(?P<target>docs/[\w/-]+\.md(?:#[\w-]+)?)")


@dataclass(frozen=True)
class Link:
    file: Path
    line: int
    target: str
    # The folder that the target is relative to.
    base: Path


def without_code_blocks(text: str) -> str:
    """Blanks the fenced blocks, so that the other lines keep their numbers."""
    return FENCED_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), text)


@cache
def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the headings of a page."""
    found = set()
    seen: Counter[str] = Counter()
    for heading in HEADING.findall(without_code_blocks(page.read_text(encoding="utf-8"))):
        words = INLINE_LINK.sub("", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def find_links(pattern: re.Pattern[str], text: str, file: Path, base: Path) -> Iterator[Link]:
    for match in pattern.finditer(text):
        if not URL_SCHEME.match(match["target"]):
            line = text.count("\n", 0, match.start("target")) + 1
            yield Link(file, line, match["target"], base)


def links_in_page(page: Path) -> Iterator[Link]:
    prose = CODE_SPAN.sub("", without_code_blocks(page.read_text(encoding="utf-8")))
    yield from find_links(INLINE_LINK, prose, page, page.parent)
    yield from find_links(LINK_DEFINITION, prose, page, page.parent)


def mentions_in_folder(folder: Path) -> Iterator[Link]:
    for file in sorted(folder.rglob("*")):
        if file.is_file():
            text = file.read_text(encoding="utf-8", errors="replace")
            yield from find_links(MENTION, text, file, ROOT)


def why_broken(link: Link) -> str | None:
    path, _, anchor = link.target.partition("#")
    destination = (link.base / unquote(path)).resolve() if path else link.file
    if not destination.is_relative_to(ROOT):
        return "it leads out of the repository"
    if not destination.exists():
        return "there is no such file"
    if anchor and destination.suffix == ".md" and unquote(anchor) not in anchors(destination):
        return "that page has no such heading"
    return None


def main() -> int:
    problems = []
    links: list[Link] = []
    for page in [ROOT / name for name in PAGES_OUTSIDE_DOCS] + sorted(ROOT.glob("docs/**/*.md")):
        if page.is_file():
            links.extend(links_in_page(page))
        else:
            problems.append(f"{page.relative_to(ROOT)}: there is no such file")
    for folder in SOURCE_FOLDERS:
        links.extend(mentions_in_folder(ROOT / folder))

    for link in links:
        if reason := why_broken(link):
            problems.append(f"{link.file.relative_to(ROOT)}:{link.line}: {link.target}: {reason}")
    for problem in problems:
        print(problem)
    print(f"Links checked: {len(links)}. Problems: {len(problems)}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
