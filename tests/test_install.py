"""Install as a stranger would, into fresh environments outside the checkout.

Scaffolding, installing and removing a plugin is in cli/test_new_plugin.py.
"""

import json
import os
import shutil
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

    def uv_install(self, *arguments, cwd=None):
        command = ["uv", "pip", "install", "--python", self.python, *arguments]
        run(*command, env=WITH_PROXIES, cwd=cwd)

    def packages(self, *options):
        listed = run("uv", "pip", "list", "--python", self.python, "--format", "json", *options)
        return {package["name"] for package in json.loads(listed)}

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


@pytest.fixture
def clone(tmp_path):
    """A copy of the working tree, which a test may change or delete."""
    folder = tmp_path / "clone"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist", "uv.lock")
    return shutil.copytree(ROOT, folder, ignore=ignored)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each distribution's wheel, by the name of its folder."""
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--all-packages", "--out-dir", folder, cwd=ROOT)
    return {w.name.split("-")[0].removeprefix("llmbay_"): w for w in folder.glob("*.whl")}


def test_the_default_set_installs_from_git_and_is_small(fresh):
    fresh.pip("install", f"git+{ROOT.as_uri()}")
    assert fresh.plays_the_demo()
    assert fresh.megabytes() < 70


def test_the_default_set_installs_from_wheels(fresh, wheels):
    fresh.pip("install", "--find-links", wheels["llmbay"].parent, wheels["llmbay"])
    assert fresh.plays_the_demo()
    assert "file:" not in next(fresh.folder.rglob("llmbay-*/METADATA")).read_text()


def test_a_release_has_every_distribution(wheels):
    assert set(wheels) == {"llmbay", "kernel", *PLUGINS}


@pytest.mark.parametrize("source", ["clone", "git", "wheels"])
@pytest.mark.parametrize("installer", ["uv tool", "pipx"])
def test_a_tool_installer_gives_the_command(installer, source, clone, wheels, tmp_path):
    commands, dist = tmp_path / "bin", wheels["llmbay"].parent
    environment = WITH_PROXIES | {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(commands),
        "PIPX_HOME": str(tmp_path / "pipx"),
        "PIPX_BIN_DIR": str(commands),
        "PIPX_MAN_DIR": str(tmp_path / "man"),
        "PIPX_COMPLETION_DIR": str(tmp_path / "completions"),
        "PIPX_DEFAULT_BACKEND": "pip",  # It would otherwise use uv, which the other cases cover.
    }
    if installer == "pipx":
        command, links = [sys.executable, "-m", "pipx"], f"--pip-args=--find-links={dist}"
    else:
        command, links = ["uv", "tool"], f"--find-links={dist}"
    what = {"clone": ["."], "git": [f"git+{ROOT.as_uri()}"], "wheels": [links, wheels["llmbay"]]}
    run(*command, "install", "--python", sys.executable, *what[source], env=environment, cwd=clone)
    shutil.rmtree(clone)
    assert "scripted" in run(commands / "llmbay", "demo")


def test_the_kernel_and_the_cli_alone_give_the_command(fresh):
    fresh.pip("install", ROOT / "kernel", ROOT / "plugins/cli")
    assert json.loads(run(fresh.folder / "bin/llmbay", "status", "--json"))["routes"] == {}


def test_removing_a_plugin_or_the_default_set_leaves_the_rest_working(fresh):
    fresh.uv_install(ROOT)
    fresh.pip("uninstall", "--yes", "llmbay-batch")
    assert fresh.plays_the_demo()
    fresh.pip("uninstall", "--yes", "llmbay")
    assert "scripted" in run(fresh.python, "-m", "llmbay_cli", "demo")


@pytest.mark.parametrize("inside", [True, False], ids=["in the clone", "elsewhere"])
@pytest.mark.parametrize("folders", [["."], ["kernel", "plugins/cli"]], ids=["default", "parts"])
def test_what_uv_installs_outlives_the_clone(fresh, clone, folders, inside):
    fresh.uv_install(*(clone / folder for folder in folders), cwd=clone if inside else clone.parent)
    shutil.rmtree(clone)
    assert fresh.packages("--editable") == set()
    assert "llmbay-cli" in fresh.packages()
    assert json.loads(run(fresh.folder / "bin/llmbay", "status", "--json"))["failed_plugins"] == {}


def test_uv_installs_the_present_source_of_a_clone_that_has_changed(fresh, clone):
    fresh.uv_install(".[telemetry]", cwd=clone)
    packages = [
        file.parent
        for pattern in ("kernel/src/*/__init__.py", "plugins/*/src/*/__init__.py")
        for file in clone.glob(pattern)
        if any(fresh.folder.glob(f"lib/*/site-packages/{file.parent.name}"))
    ]
    for package in packages:
        (package / "added.py").touch()
    fresh.uv_install(".[telemetry]", cwd=clone)
    updated = {file.parent.name for file in fresh.folder.glob("lib/*/*/llmbay*/added.py")}
    assert "llmbay" in updated
    assert updated == {package.name for package in packages}, "Each needs tool.uv.cache-keys."


def test_uv_keeps_torch_in_the_local_extra(fresh, clone):
    command = ["uv", "pip", "install", "--python", fresh.python, "--dry-run", ".[local]"]
    plan = subprocess.run(command, capture_output=True, text=True, env=WITH_PROXIES, cwd=clone)
    assert "+ torch==" in plan.stderr
    assert "+ transformers==" in plan.stderr


def test_the_development_environment_is_editable_and_has_no_local_model(fresh, clone):
    environment = WITH_PROXIES | {"UV_PROJECT_ENVIRONMENT": str(fresh.folder)}
    run("uv", "sync", "--python", fresh.python, env=environment, cwd=clone)
    installed = fresh.packages()
    ours = {name for name in installed if name.startswith("llmbay")}
    assert {"llmbay-kernel", "llmbay-cli"} <= ours == fresh.packages("--editable")
    assert not installed & {"llmbay-llm-local", "torch", "transformers"}


@pytest.mark.parametrize("provider", ["anthropic", "deepseek", "gemini", "openai"])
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
    assert fresh.megabytes() < 37


@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_plugin_works_with_only_what_it_declares(fresh, wheels, plugin):
    if plugin == "llm_local":  # gigabytes, and it must start without importing them
        fresh.uv_install(wheels["kernel"])
        fresh.uv_install("--no-deps", wheels[plugin])
    else:
        fresh.uv_install("--find-links", wheels[plugin].parent, wheels["kernel"], wheels[plugin])
    program = f"import llmbay, llmbay_{plugin}; print(llmbay.Kernel().status().failed_plugins)"
    assert run(fresh.python, "-c", program) == "{}\n"
