import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from llmbay_cli import main


@pytest.fixture
def llmbay():
    """Run the command in this process."""

    def run(*arguments, **how):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **how)

    return run


@pytest.fixture
def script():
    return str(Path(sys.executable).with_name("llmbay"))


@pytest.fixture
def spawn(script):
    """Start the console script. Whatever still runs at the end of the test is killed."""
    started = []

    def start(*arguments, program=(script,), **how):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*program, *arguments], **pipes | how))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def save_settings(llmbay_home):
    return lambda **settings: (llmbay_home / "settings.yaml").write_text(json.dumps(settings))


@pytest.fixture
def server(scripted_server, save_settings):
    """A scripted server behind the default model, with no retries."""
    route = {"base_url": scripted_server.url + "/v1"}
    save_settings(model="house/7b", openai={"routes": {"house": route}}, retry={"max_retries": 0})
    return scripted_server


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make a one-module distribution visible to this process and to its children."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    names = []

    def add(name, source, group="llmbay.cli"):
        names.append(name)
        (site / f"{name}.py").write_text(source)
        info = site / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {name}\n")

    yield add
    for name in names:
        sys.modules.pop(name, None)
