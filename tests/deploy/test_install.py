"""Install as a user would, outside the checkout. These need a package index."""

import re
import sys
from pathlib import Path

import pytest

from tests.deploy.parts import output_of, serving
from tests.support.needs import ROOT, need
from tests.support.provider import Provider

UV = Path(sys.executable).with_name("uv")


def wheel(folder):
    output_of(UV, "build", "--wheel", "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(_):
    need((ROOT / ".git").exists(), "a git clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
async def test_demo_and_serve_work_once_installed(source, tmp_path):
    need(UV.exists(), "uv in the environment: run `make test`")
    output_of(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    output_of(UV, "export", "--frozen", "--no-emit-project", "--no-hashes", "-o", tmp_path / "locked.txt", cwd=ROOT)
    output_of(UV, "pip", "install", "--python", "venv", "--constraint", "locked.txt", source(tmp_path), cwd=tmp_path)
    turnstop, elsewhere = tmp_path / "venv/bin/turnstop", {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}}

    assert "max_stale_turns" in output_of(turnstop, "demo", **elsewhere)

    async with Provider() as provider:
        flags = ["--upstream", provider.url, "--listen", "0", "--admin-listen", "0", "--max-turns", "1"]
        async with serving([turnstop, "serve", *flags], tmp_path / "log", **elsewhere) as proxy:
            assert [await proxy.turn("a"), await proxy.turn("a")] == [(200, None), (402, "max_turns")]


def test_the_lock_is_current_and_names_only_the_public_index():
    lock = (ROOT / "uv.lock").read_text()
    assert set(re.findall(r"\w+://[^/]*", lock)) == {"https://pypi.org", "https://files.pythonhosted.org"}
    assert set(re.findall(r"source = \{ (.*) }$", lock, re.M)) == {
        'registry = "https://pypi.org/simple"',
        'editable = "."',
    }
    output_of(UV, "lock", "--check", "--default-index", "https://pypi.org/simple", cwd=ROOT)


def test_no_doc_installs_the_project_by_name():
    by_name = re.compile(r"""\b(install|uv add|uvx|pipx run)( +-\S+)* +["']?turnstop(\[\w+])?(?![\w/\[-]| *@)""")
    assert by_name.search("pip install -U 'turnstop[valkey]'")
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        assert not by_name.search(page.read_text()), page
