"""Writing tables, and reading headings and links as GitHub does."""

import re
from collections import Counter
from functools import cache

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("commonmark").enable("table")


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def code(*names):
    return ", ".join(f"`{name}`" for name in names)


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@cache
def anchors(page):
    """A heading that comes again is numbered from 1."""
    tokens = _PARSER.parse(page)
    titles = [tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "heading_open"]
    counts = Counter(anchor("".join(part.content for part in title)) for title in titles)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page):
    parts = [part for token in _PARSER.parse(page) for part in token.children or ()]
    return [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]
