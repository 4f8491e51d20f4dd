"""Install as a stranger would, into fresh environments outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]
ROOT = Path(__file__).parent.parent
PLUGINS = sorted(folder.name for folder in (ROOT / "plugins").iterdir())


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
        run(sys._base_executable, "-m", "pip", "--python", self.python, *arguments)

    def megabytes(self):
        """On disk, with the bytecode that pip compiles."""
        return int(run("du", "-sk", self.folder / "lib").split()[0]) * 1024 / 1e6

    def plays_the_demo(self):
        return "scripted" in run(self.folder / "bin" / "llmbay", "demo")


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each distribution's wheel, by the name of its folder."""
    folder = tmp_path_factory.mktemp("dist")
    run(shutil.which("uv"), "build", "--all-packages", "--out-dir", folder, cwd=ROOT)
    return {w.name.split("-")[0].removeprefix("llmbay_"): w for w in folder.glob("*.whl")}


def test_the_default_set_installs_from_git_and_is_small(fresh):
    fresh.pip("install", f"git+{ROOT.as_uri()}")
    assert fresh.plays_the_demo()
    assert fresh.megabytes() < 60


def test_the_default_set_installs_from_wheels(fresh, wheels):
    fresh.pip("install", "--find-links", wheels["llmbay"].parent, wheels["llmbay"])
    assert fresh.plays_the_demo()
    assert "file:" not in next(fresh.folder.rglob("llmbay-*/METADATA")).read_text()


def test_the_kernel_with_one_provider_is_small_and_takes_its_key_from_the_environment(
    fresh, wheels, scripted_server, monkeypatch
):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", scripted_server.answers("Lima").url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "from-the-environment")
    fresh.pip("install", wheels["kernel"], wheels["llm_http"], wheels["llm_deepseek"])
    program = "import llmbay; print(llmbay.Kernel().complete('Hi', model='deepseek/m').text)"
    assert run(fresh.python, "-c", program) == "Lima\n"
    assert scripted_server.requests[0].key == "from-the-environment"
    assert fresh.megabytes() < 35


@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_plugin_works_with_only_what_it_declares(fresh, wheels, plugin):
    install = [shutil.which("uv"), "pip", "install", "--python", fresh.python]
    install += ["--find-links", wheels[plugin].parent, wheels["kernel"]]
    if plugin == "llm_local":  # gigabytes, and it must start without importing them
        run(*install)
        install.append("--no-deps")
    run(*install, wheels[plugin])
    program = f"import llmbay, llmbay_{plugin}; print(llmbay.Kernel().status().failed_plugins)"
    assert run(fresh.python, "-c", program) == "{}\n"
