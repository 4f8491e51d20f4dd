"""Keys in files that a deployment names, and taking keys away."""

import asyncio
import json
import time
from pathlib import Path

import pytest

from llmbay import Kernel, LLMError, SettingsError

ROUTE = "model: echo/m\necho:\n  api_key_env: GW_KEY\n  base_url: https://{}\n"
FILES = {"credentials.yaml": "GW_KEY: {}\n", ".env": "GW_KEY={}\n", "secret": "{}\n"}


def sent(kernel):
    try:
        return kernel.complete("?").text.split()[1]
    except LLMError as error:
        return f"{error.code}: {error}"


@pytest.fixture(params=FILES)
def file(request, llmbay_home, settings, monkeypatch):
    """A source that holds the key `old`."""
    settings.write_text(ROUTE.format("a"))
    path = llmbay_home / request.param
    path.write_text(FILES[path.name].format("old"))
    if path.name == "secret":
        monkeypatch.setenv("GW_KEY_FILE", str(path))
    return path


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("llmbay_credentials_local._key_file._REVOKED_AFTER", 0.2)


@pytest.mark.parametrize("revoke", [Path.unlink, lambda path: path.write_text("\n")])
def test_a_file_that_stays_blank_takes_its_keys_away_for_good(
    impatient, file, start, settings, save, revoke
):
    kernel = start()
    assert sent(kernel) == "old"
    revoke(file)
    kernel.reload()
    deadline = time.monotonic() + 10
    while kernel.status().refused and time.monotonic() < deadline:  # No call prompts it.
        time.sleep(0.01)
    assert sent(kernel).startswith("missing_credential")
    save(settings, "[")
    save(file, FILES[file.name].format("new"))
    assert sent(kernel).startswith("missing_credential")  # The revoked key is no stand-in.
    save(settings, ROUTE.format("a"))
    assert sent(kernel) == "new"


def test_a_file_that_is_blank_for_a_moment_fails_no_call(file, start, save):
    kernel = start()
    file.unlink()
    assert sent(kernel) == "old"
    save(file, FILES[file.name].format("new"))
    assert (sent(kernel), kernel.status().refused) == ("new", {})


@pytest.mark.parametrize("slip", ['GW_KEY="hush\nx\n', "][ hush\n][ \n", b"\xff\xfeh\0"])
def test_a_malformed_file_keeps_its_last_good_key(file, start, save, monkeypatch, slip):
    monkeypatch.setattr("llmbay_credentials_local._key_file._REVOKED_AFTER", 0)
    kernel = start()
    save(file, slip)
    assert sent(kernel) == "old"
    (reason,) = kernel.status().refused.values()
    assert (str(file) in reason, "hush" in reason) == (True, False)


def test_a_line_of_another_program_holds_up_no_change_in_a_dotenv(start, settings, save):
    settings.write_text(ROUTE.format("a"))
    save(Path(".env"), "GW_KEY=old\n")
    kernel = start()
    save(Path(".env"), "source other.sh\nGW_KEY=new\n")
    assert sent(kernel) == "new"
    save(Path(".env"), "source other.sh\n")
    assert "is not set" in sent(kernel)


def test_a_new_key_waits_for_refused_settings_before_any_call(file, start, settings, save):
    kernel = start()
    save(settings, ROUTE.format("b") + "  seed: x\n")
    save(file, FILES[file.name].format("new"))
    assert kernel.complete("?").text == "https://a old"


def test_a_named_secret_comes_after_the_variable_and_nothing_stands_in_for_it(
    start, settings, credentials, monkeypatch
):
    settings.write_text(ROUTE.format("a"))
    credentials.write_text("GW_KEY: stored\n")
    kernel = start()
    monkeypatch.setenv("GW_KEY_FILE", "sk-hush")
    assert "GW_KEY_FILE names a file that is missing" in sent(kernel)
    assert "sk-hush" not in sent(kernel)
    Path("sk-hush").write_bytes(b"\xef\xbb\xbfmounted\r\n")
    assert sent(kernel) == "mounted"
    monkeypatch.setenv("GW_KEY", "exported")
    assert sent(kernel) == "exported"


async def test_a_swapped_secret_wakes_a_waiting_retry(scripted_server, save, monkeypatch):
    scripted_server.fails(429, headers={"retry-after": "100"}).answers("Lima")
    save(Path("secret"), "old")
    monkeypatch.setenv("DEEPSEEK_API_KEY_FILE", "secret")
    async with Kernel({"deepseek": {"base_url": scripted_server.url}}).aio as kernel:
        call = asyncio.create_task(kernel.complete("?", model="deepseek/m"))
        await asyncio.to_thread(scripted_server.wait_for_requests, 1)
        save(Path("secret"), "new")
        await asyncio.wait_for(call, 10)
    assert [request.key for request in scripted_server.requests] == ["old", "new"]


def test_the_commands_know_a_named_secret(llmbay, credentials, tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("sk-hush")
    monkeypatch.setenv("OPENAI_API_KEY_FILE", str(tmp_path / "secret"))
    assert "shadows" in llmbay("keys", "set", "OPENAI_API_KEY", stdin="k").stderr
    listed = json.loads(llmbay("keys", "list", "--json").stdout)
    assert [(key["source"], key["shadowed"]) for key in listed] == [
        (f"{tmp_path / 'secret'} (OPENAI_API_KEY_FILE)", False),
        (str(credentials), True),
    ]


def test_every_command_uses_the_files_that_the_variables_name(
    llmbay, llmbay_home, tmp_path, monkeypatch
):
    named = {"SETTINGS": tmp_path / "config/app.yaml", "CREDENTIALS": tmp_path / "secret/keys"}
    for variable, path in named.items():
        path.parent.mkdir()
        path.touch()
        monkeypatch.setenv(f"LLMBAY_{variable}", str(path))
    assert llmbay("config", "path").stdout == f"{named['SETTINGS']}\n"
    assert str(named["CREDENTIALS"]) in llmbay("keys", "set", "OPENAI_API_KEY", stdin="k").stdout
    llmbay("routes", "set", "deepseek", "--base-url", "https://b", "--key-stdin", stdin="new")
    assert [*llmbay_home.iterdir()] == []

    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for path in named.values():
        path.parent.chmod(0o500)
    with Kernel() as kernel:
        route = kernel.host.generation.routes["deepseek"]
        assert (route.origin, kernel.run(kernel.host.key(route)).reveal()) == ("https://b", "new")
    for reading in (["status"], ["keys", "list"], ["config", "get"]):
        assert llmbay(*reading).exit_code == 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("variable", ["LLMBAY_SETTINGS", "LLMBAY_CREDENTIALS"])
def test_a_named_file_that_is_missing_stops_the_start(start, monkeypatch, variable):
    monkeypatch.setenv(variable, "absent.yaml")
    with pytest.raises(SettingsError, match=f"{variable} names .*absent.yaml"):
        start()
    monkeypatch.setenv(variable, "")
    assert start().status().refused == {}


def test_a_credentials_yml_is_named(start, credentials, caplog):
    credentials.with_suffix(".yml").write_text("GW_KEY: k\n")
    start()
    assert "credentials.yml is not read" in caplog.text
