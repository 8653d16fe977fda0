"""The reference is fresh and follows the source, and every pointer to a page leads somewhere."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from aiohttp import web

from tests.docs import markdown, reference, tables
from tests.support.needs import ROOT
from turnstop.server.admin import Admin

FOLDERS = ("config", "docs", "grafana", "proxy", "tests")
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tests/*/README.md")})
# How a comment, a message, an alert or a panel names a page.
MENTION = re.compile(r"(?<![\w/])(?:docs/[\w-]+|tests/\w+/README|CHANGELOG)\.md(?:#[\w-]+)?")


def leads_somewhere(link, start):
    address = urlsplit(unquote(link))
    if address.scheme:
        return True
    target = start.parent / address.path if address.path else start
    return target.exists() and (not address.fragment or address.fragment in markdown.anchors(target.read_text()))


def test_the_reference_is_fresh():
    fresh = reference.PAGE.read_text() == reference.render()
    assert fresh, "docs/reference.md is stale: run `make docs`"


def test_a_new_route_is_listed_with_no_other_edit(monkeypatch):
    def application(self, usual=Admin.application):
        app = usual(self)
        app.add_routes([web.delete("/pets/{id}", self._health)])
        return app

    monkeypatch.setattr(Admin, "application", application)
    assert "| `DELETE /pets/{id}` |" in tables.routes()


def test_a_meaning_for_something_that_is_gone_is_refused(monkeypatch):
    monkeypatch.setitem(tables.MEANINGS["settings"], "max_pets", "How many.")
    with pytest.raises(ValueError, match=r"meanings\.yaml .* max_pets"):
        tables.settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [link for link in markdown.links(page.read_text()) if not leads_somewhere(link, page)] == []


def test_every_page_that_code_alerts_and_dashboards_name_exists():
    files = [*ROOT.glob("[A-Za-z]*"), *(file for folder in FOLDERS for file in (ROOT / folder).rglob("*"))]
    texts = {file: file.read_text(errors="replace") for file in files if file.is_file() and file.suffix != ".pyc"}
    named = {(file.name, link) for file, text in texts.items() for link in MENTION.findall(text)}
    assert named
    assert sorted(pair for pair in named if not leads_somewhere(pair[1], ROOT / "README.md")) == []


def test_every_file_that_the_page_on_the_code_names_exists():
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / "docs/code.md").read_text())
    assert paths
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "proxy/turnstop" / path).exists())] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= {
        *markdown.links((ROOT / "README.md").read_text())
    }


def test_a_wrong_file_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A run's `id`\n## Twice\n## Twice\n```sh\n# comment [x](none.md)\n```\n\n"
        "| a |\n| --- |\n| ![x](gone.png) |\n\n"
        "[x](#a-runs-id) [x](page.md#twice-1) [x](https://example.org) [x](#comment) [x](page.md#twice-2)"
    )
    broken = [link for link in markdown.links(page.read_text()) if not leads_somewhere(link, page)]
    assert broken == ["gone.png", "#comment", "page.md#twice-2"]
