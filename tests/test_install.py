"""Install as a stranger would, into fresh environments outside the checkout.

Scaffolding, installing and removing a plugin is in cli/test_new_plugin.py.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]
ROOT = Path(__file__).parent.parent
PLUGINS = sorted(folder.name for folder in (ROOT / "plugins").iterdir())
WITH_PROXIES = dict(os.environ)  # for installers; taken before the fixtures remove them


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder, self.python = folder, folder / "bin" / "python"

    def pip(self, *arguments):
        run(
            sys._base_executable, "-m", "pip", "--python", self.python, *arguments, env=WITH_PROXIES
        )

    def uv_install(self, *arguments):
        """Quicker than pip, for where the installer is not what is tested."""
        run("uv", "pip", "install", "--python", self.python, *arguments, env=WITH_PROXIES)

    def megabytes(self):
        """All files, with the bytecode that pip compiles. `du` would vary with the file system."""
        files = filter(Path.is_file, (self.folder / "lib").rglob("*"))
        size = sum(file.stat().st_size for file in files) / 1e6
        print(f"{size:.1f} MB installed")  # for the docs; `pytest -rP` shows it
        return size

    def plays_the_demo(self):
        return "scripted" in run(self.folder / "bin" / "llmbay", "demo")


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each distribution's wheel, by the name of its folder."""
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--all-packages", "--out-dir", folder, cwd=ROOT)
    return {w.name.split("-")[0].removeprefix("llmbay_"): w for w in folder.glob("*.whl")}


def test_the_default_set_installs_from_git_and_is_small(fresh):
    fresh.pip("install", f"git+{ROOT.as_uri()}")
    assert fresh.plays_the_demo()
    assert fresh.megabytes() < 60


def test_the_default_set_installs_from_wheels(fresh, wheels):
    fresh.pip("install", "--find-links", wheels["llmbay"].parent, wheels["llmbay"])
    assert fresh.plays_the_demo()
    assert "file:" not in next(fresh.folder.rglob("llmbay-*/METADATA")).read_text()


@pytest.mark.parametrize("provider", ["anthropic", "deepseek", "openai"])
def test_the_kernel_with_one_provider_is_small_and_takes_its_key_from_the_environment(
    fresh, provider, scripted_server, monkeypatch
):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", scripted_server.answers("Lima").url)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "from-the-environment")
    fresh.pip(
        "install", ROOT / "kernel", ROOT / "plugins/llm_http", ROOT / f"plugins/llm_{provider}"
    )
    program = f"import llmbay; print(llmbay.Kernel().complete('Hi', model='{provider}/m').text)"
    assert run(fresh.python, "-c", program) == "Lima\n"
    assert scripted_server.requests[0].key == "from-the-environment"
    assert fresh.megabytes() < 35


@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_plugin_works_with_only_what_it_declares(fresh, wheels, plugin):
    if plugin == "llm_local":  # gigabytes, and it must start without importing them
        fresh.uv_install(wheels["kernel"])
        fresh.uv_install("--no-deps", wheels[plugin])
    else:
        fresh.uv_install("--find-links", wheels[plugin].parent, wheels["kernel"], wheels[plugin])
    program = f"import llmbay, llmbay_{plugin}; print(llmbay.Kernel().status().failed_plugins)"
    assert run(fresh.python, "-c", program) == "{}\n"
