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
    *ROOT.glob("docs/*.md"),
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


def test_every_block_is_of_a_kind_that_is_checked_or_is_output():
    for page in PAGES:
        kinds = re.findall(r"^ *```(.*)$", page.read_text(), re.MULTILINE)[::2]
        assert set(kinds) <= {"python", "sh", "yaml", "toml", "text"}, page


def test_every_link_to_a_file_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"
