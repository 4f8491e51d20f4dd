"""Every code block in the docs runs, unless its first line says what it needs."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from llmbay import Kernel

ROOT = Path(__file__).parent.parent
PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/**/*.md"),
    *ROOT.glob("kernel/*.md"),
    *ROOT.glob("plugins/*/*.md"),
]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in found if not block.startswith("# Needs")]


def pages_with(*languages):
    pages = [page for page in sorted(PAGES) if any(blocks(page, each) for each in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def run(llmbay_home, scripted_server):
    route = f"openai:\n  routes:\n    docs:\n      base_url: {scripted_server.url}\n"
    (llmbay_home / "settings.yaml").write_text(f"model: docs/m\n{route}")
    # Whatever would go to a vendor meets this server as its proxy instead, and fails.
    environment = os.environ | {"HTTPS_PROXY": scripted_server.url}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pages_with("python")
def test_python_blocks_run(page, run):
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    run(sys.executable, "page.py")


@pages_with("sh")
def test_shell_blocks_run(page, run):
    run("bash", "-euo", "pipefail", "-c", "\n".join(blocks(page, "sh")))


@pages_with("yaml")
def test_yaml_blocks_are_valid(page, llmbay_home):
    for block in blocks(page, "yaml"):
        file = llmbay_home / re.match(r"# ((?:settings|credentials)\.yaml)", block)[1]
        file.write_text(block)
        file.chmod(0o600)
        with Kernel() as kernel:
            assert (kernel.status().refused, kernel.status().warnings) == ({}, []), block


@pages_with("toml")
def test_toml_blocks_declare_entry_points_that_llmbay_reads(page):
    for block in blocks(page, "toml"):
        assert tomllib.loads(block)["project"]["entry-points"].keys() <= {"llmbay", "llmbay.cli"}


def test_every_block_is_checked_or_is_output_or_says_what_it_needs():
    for page in PAGES:
        fences = re.findall(r"^( *```.*)\n(?=(.*))", page.read_text(), re.MULTILINE)
        for fence, first_line in fences[::2]:
            is_checked = fence.removeprefix("```") in {"python", "sh", "yaml", "toml", "text"}
            assert is_checked or re.match("(#|//) Needs", first_line), f"{page}: {fence}"


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


def test_every_link_leads_somewhere_on_a_git_host():
    """MkDocs checks the built site, which has more headings and fewer pages."""
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            assert not anchor or anchor in anchors(target), f"{page}: {path}#{anchor}"


def test_every_page_that_the_source_names_exists():
    for file in [*ROOT.glob("kernel/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]:
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text()):
            assert (ROOT / page).exists(), f"{file}: {page}"


def test_every_plugin_has_a_place_in_the_reference():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    packages = {f"llmbay_{file.parent.name}" for file in ROOT.glob("plugins/*/pyproject.toml")}
    assert packages == set(re.findall(r"^::: (llmbay_\w+)$", pages, re.MULTILINE))
