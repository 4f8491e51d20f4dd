import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KINDS = {"backend": "my-echo", "middleware": "stop_watch", "credentials": "vault2"}
WITH_PROXIES = dict(os.environ)  # for pip; taken before the fixtures remove them
USES_MIDDLEWARE = (
    "import llmbay; print(llmbay.Kernel().complete('Hi', model='my-echo/any').records)"
)


def test_each_kind_passes_its_own_tests_at_once(llmbay):
    for kind, name in KINDS.items():
        assert llmbay("new-plugin", name, "--kind", kind).exit_code == 0
        project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
        assert list(project["entry-points"]["llmbay"]) == [name]
    sources = " ".join(f"{Path.cwd()}/{name}/src" for name in KINDS.values())
    options = ["-p", "llmbay_testing.fixtures", "-o", f"pythonpath={sources}"]
    run = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *options, *KINDS.values()]
    result = subprocess.run(run, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "name", ["../up", "Acme", "a b", "9lives", "a-", "x" * 41, "openai", "retry", "model", "cli"]
)
def test_a_name_that_would_not_work_is_refused(llmbay, name):
    assert llmbay("new-plugin", name).exit_code
    assert not os.listdir()


def test_nothing_is_overwritten(llmbay):
    Path("acme").mkdir()
    Path("acme/README.md").write_text("Mine.")
    assert "exists already" in llmbay("new-plugin", "acme").stderr
    assert [path.read_text() for path in Path("acme").iterdir()] == ["Mine."]


@pytest.mark.install
@pytest.mark.timeout(900)
def test_a_stranger_scaffolds_installs_uses_and_removes_each_kind(
    tmp_path, llmbay_home, scripted_server, save_settings
):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)

    def run(program, *arguments, succeeds=True, **how):
        command = [tmp_path / "venv/bin" / program, *arguments]
        result = subprocess.run(command, input="", capture_output=True, text=True, **how)
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return result.stdout if succeeds else result.stderr

    def installed():
        listing = json.loads(run("llmbay", "plugins", "--json"))
        names = {plugin["name"] for plugin in listing["plugins"] if not plugin["error"]}
        return names & {*KINDS.values()}, listing["chain"]["call"]

    run("pip", "install", ROOT, env=WITH_PROXIES)
    for kind, name in KINDS.items():
        run("llmbay", "new-plugin", name, "--kind", kind)
        run("pip", "install", f"./{name}[test]", env=WITH_PROXIES)
        run("pytest", name)

    names, chain = installed()
    assert names == {*KINDS.values()}
    assert chain.index("stop_watch") < chain.index("retry")
    assert run("llmbay", "ask", "-m", "my-echo/any", "Hello") == "You said: Hello\n"
    assert "my-echo/any took" in run("python", "-c", USES_MIDDLEWARE)
    save_settings(openai={"routes": {"r": {"base_url": scripted_server.url, "api_key_env": "K"}}})
    (llmbay_home / "vault2-keys").mkdir()
    (llmbay_home / "vault2-keys/K").write_text("from-the-vault\n")
    run("llmbay", "ask", "-m", "r/any", "Hello")
    assert scripted_server.requests[0].key == "from-the-vault"

    run("pip", "uninstall", "-y", *(f"llmbay-{name}" for name in KINDS.values()))
    assert installed() == (set(), [name for name in chain if name != "stop_watch"])
    assert "no_route" in run("llmbay", "ask", "-m", "my-echo/any", "Hello", succeeds=False)
    assert "missing_credential" in run("llmbay", "ask", "-m", "r/any", "Hello", succeeds=False)
