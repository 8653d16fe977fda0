"""Every POST in the installed SDKs has a class in `fixtures/sdk_routes.txt`, and turnstop treats it so."""

import re
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import pytest

from turnstop.apis.routes import Purpose, find_route

GOOGLE_NAMES = {"{api_version}": "v1beta", "{model}": "models/ID", "{file_search_store_name}": "fileSearchStores/ID"}


def read_classes():
    classes, purpose = {}, None
    for word in re.sub("#.*", "", (Path(__file__).parents[1] / "fixtures/sdk_routes.txt").read_text()).split():
        if word.startswith("["):
            purpose = Purpose[word.strip("[]").upper()]
        else:
            classes[word] = purpose
    return classes


def methods(package, pattern):
    for file in Path(find_spec(package).origin).parent.glob(pattern):
        if not file.name.startswith("_"):
            yield from re.split(r"\n *(?:async )?def ", file.read_text())


def stainless_posts(package):
    for method in methods(package, "resources/**/*.py"):
        if "._post(" in method or 'method="post"' in method:
            paths = re.findall(r'\._(?:post|get_api_list)\(\s*(?:path_template\(\s*)?f?"(/[^"]*)"', method)
            assert paths, f"the path of this POST cannot be read: {method[:80]}"
            yield from paths


def google_posts(package):
    for method in (*methods(package, "*.py"), *methods(package, "_gaos/*.py")):
        if re.search(r"""['"](post|POST)['"]""", method):
            paths = re.findall(r"""\bpath ?= ?\(?\s*f?['"](?!\{path\})([^'"]+)""", method)
            assert paths, f"the path of this POST cannot be read: {method[:80]}"
            for path in paths:
                path = re.sub(r"\{+\w+\}+", lambda name: GOOGLE_NAMES.get(f"{{{name[0].strip('{}')}}}", "ID"), path)
                yield "/" + path.lstrip("/") if "v1beta" in path else f"/v1beta/{path}"


@pytest.mark.parametrize(
    ("package", "find_posts", "at_least"),
    [("openai", stainless_posts, 150), ("anthropic", stainless_posts, 100), ("google.genai", google_posts, 30)],
)
def test_every_post_of_an_sdk_is_classed(package, find_posts, at_least):
    classes = read_classes()
    paths = {re.sub(r"\{.*?\}", "ID", path).partition("?")[0] for path in find_posts(package)}
    assert len(paths) >= at_least
    wanted = {path: next((classes[form] for form in classes if fnmatchcase(path, form)), None) for path in paths}
    assert not sorted(path for path in paths if not wanted[path]), "add these to sdk_routes.txt"
    for base in ("", "/v1") if package == "openai" else ("",):
        assert {path: find_route("POST", base + path).purpose for path in paths} == wanted
