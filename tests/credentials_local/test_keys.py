"""Where keys come from, where they may go, and `llmbay keys`."""

import asyncio
import json
import os
import stat
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from llmbay import Kernel, LLMError
from llmbay_credentials_local import Keys

ROUTE = "model: echo/m\necho:\n  api_key_env: DEEPSEEK_API_KEY\n  base_url: https://{}\n"


@pytest.fixture
def kernel(start, settings):
    settings.write_text(ROUTE.format("a"))
    return start()


@pytest.fixture
def sent(kernel):
    return lambda: kernel.complete("?").text.split()[1]


@pytest.fixture
def refusal(kernel):
    def refusal():
        with pytest.raises(LLMError) as failure:
            kernel.complete("?")
        assert failure.value.code == "missing_credential"
        return "".join(traceback.format_exception(failure.value))

    return refusal


def test_each_source_outranks_the_next(vault, sent, save, credentials, llmbay_home, monkeypatch):
    vault.set_password("llmbay", "DEEPSEEK_API_KEY", "keyring")
    assert sent() == "keyring"
    save(llmbay_home / ".env", "DEEPSEEK_API_KEY=home\n")
    assert sent() == "home"
    save(Path(".env"), "DEEPSEEK_API_KEY=working\n")
    assert sent() == "working"
    save(credentials, "DEEPSEEK_API_KEY: file\n")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "")
    assert sent() == "file"
    monkeypatch.setenv("DEEPSEEK_API_KEY", "environment")
    assert sent() == "environment"


def test_a_missing_key_fails_the_request_and_says_how_to_supply_one(refusal):
    assert "llmbay keys set DEEPSEEK_API_KEY" in refusal()


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("credentials.yaml", "\ufeff# keys\r\nDEEPSEEK_API_KEY: ' k '  # May\r\n", "k"),
        ("credentials.yaml", "DEEPSEEK_API_KEY: 0123e45", "0123e45"),
        ("credentials.yaml", "DEEPSEEK_API_KEY: |\n  k\n", "k"),
        ("credentials.yaml", "DEEPSEEK_API_KEY:\n  HTTPS://A:443/v1/: k\n  http://a: x\n", "k"),
        (".env", '\ufeffexport DEEPSEEK_API_KEY = "k"  # May\r\n', "k"),
        (".env", "not a setting\nDEEPSEEK_API_KEY=old\nDEEPSEEK_API_KEY=a$b#c", "a$b#c"),
    ],
)
def test_key_files_as_people_type_them(sent, save, llmbay_home, name, text, key):
    save(llmbay_home / name, text)
    assert sent() == key


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("credentials.yaml", "DEEPSEEK_API_KEY=sk-hush", "name: value"),
        ("credentials.yaml", 'DEEPSEEK_API_KEY: "sk-hush', "yaml:1: not valid YAML"),
        ("credentials.yaml", "DEEPSEEK_API_KEY: [sk-hush]", "not a list"),
        ("credentials.yaml", "DEEPSEEK_API_KEY: {sk-hush: 'https://a'}", "https://host: key"),
        ("credentials.yaml", 'DEEPSEEK_API_KEY: "sk-hush\\nmore"', "cannot go in a header"),
        (".env", "A=1\n\nDEEPSEEK_API_KEY: sk-hush", ".env:3: expected DEEPSEEK_API_KEY=key"),
        (".env", "DEEPSEEK_API_KEY=${OTHER}", "not expanded"),
        ("credentials.yaml", "DEEPSEEK_API_KEY: ${OTHER}", "not expanded"),
    ],
)
def test_a_bad_key_is_explained_and_not_shown(refusal, save, llmbay_home, name, text, message):
    save(llmbay_home / name, text)
    assert message in refusal()
    assert "sk-hush" not in refusal()


def test_a_dotenv_gives_keys_and_nothing_else(start, settings):
    Path(".env").write_text("DEEPSEEK_API_KEY=k\nOPENAI_BASE_URL=https://b\nHTTPS_PROXY=https://c")
    before = dict(os.environ)
    with Kernel() as kernel:
        route = kernel.host.generation.routes["deepseek"]
        assert kernel.run(kernel.host.key(route)).reveal() == "k"
        assert kernel.reload().routes["openai"].base_url == "https://api.openai.com/v1"
    assert os.environ == before


def test_an_emptied_dotenv_keeps_its_key_for_a_moment_and_says_so(echo, sent, save):
    save(Path(".env"), "DEEPSEEK_API_KEY=k\n")
    assert sent() == "k"
    save(Path(".env"), "")
    assert sent() == "k"
    echo.wait_for_refusal(".env: is empty")


def test_a_virtual_environment_named_dotenv_is_passed_over(start, settings, llmbay_home):
    Path(".env").mkdir()
    (llmbay_home / ".env").write_text("DEEPSEEK_API_KEY=k\n")
    settings.write_text(ROUTE.format("a"))
    assert start().complete("?").text == "https://a k"


def test_a_bound_key_goes_nowhere_else_and_nothing_stands_in(refusal, save, credentials):
    save(credentials, "DEEPSEEK_API_KEY: {'https://b': sk-hush}\n")
    save(Path(".env"), "DEEPSEEK_API_KEY=fallback\n")
    assert "only for https://b" in refusal()
    assert "sk-hush" not in refusal()


@pytest.mark.parametrize("mode", [0o660, 0o606])
def test_a_key_file_that_others_can_write_is_refused(start, settings, credentials, mode):
    settings.write_text(ROUTE.format("a"))
    credentials.write_text("DEEPSEEK_API_KEY: k\n")
    credentials.chmod(mode)
    kernel = start()
    with pytest.raises(LLMError, match="chmod 600"):
        kernel.complete("?")
    credentials.chmod(0o444)
    assert kernel.complete("?").text == "https://a k"


@pytest.mark.skipif(sys.platform == "win32", reason="needs statvfs")
def test_on_a_read_only_mount_the_mode_does_not_matter(start, settings, credentials, monkeypatch):
    monkeypatch.setattr("os.fstatvfs", lambda descriptor: SimpleNamespace(f_flag=os.ST_RDONLY))
    settings.write_text(ROUTE.format("a"))
    credentials.write_text("DEEPSEEK_API_KEY: k\n")
    credentials.chmod(0o777)
    assert start().complete("?").text == "https://a k"


def test_the_last_good_key_outlives_a_bad_edit_but_does_not_follow_a_move(
    kernel, sent, refusal, save, settings, credentials
):
    save(credentials, "DEEPSEEK_API_KEY: old\n")
    assert sent() == "old"
    save(credentials, "DEEPSEEK_API_KEY: 'new\n")
    assert sent() == "old"
    assert "not valid YAML" in kernel.status().refused["credentials.yaml"]
    save(settings, ROUTE.format("a/other-tenant"))
    kernel.reload()
    assert "not valid YAML" in refusal()
    save(credentials, "DEEPSEEK_API_KEY: new\n")
    assert sent() == "new"
    assert kernel.status().refused == {}


async def test_a_saved_key_wakes_a_waiting_retry(scripted_server, save, credentials):
    scripted_server.fails(429, headers={"retry-after": "100"}).answers("Lima")
    save(credentials, "DEEPSEEK_API_KEY: old\n")
    async with Kernel({"deepseek": {"base_url": scripted_server.url}}).aio as kernel:
        call = asyncio.create_task(kernel.complete("?", model="deepseek/m"))
        await asyncio.to_thread(scripted_server.wait_for_requests, 1)
        save(credentials, "DEEPSEEK_API_KEY: new\n")
        await asyncio.wait_for(call, 10)
    assert [request.key for request in scripted_server.requests] == ["old", "new"]


def test_the_keyring_is_asked_once_and_off_the_callers_thread(vault, sent):
    vault.set_password("llmbay", "DEEPSEEK_API_KEY", "k")
    assert [sent() for _ in range(5)] == ["k"] * 5
    (asker,) = vault.askers
    assert asker is not threading.current_thread()


def test_a_new_key_in_the_keyring_waits_for_refused_settings(vault, kernel, sent, save, settings):
    vault.set_password("llmbay", "DEEPSEEK_API_KEY", "old")
    assert sent() == "old"
    save(settings, ROUTE.format("b") + "  seed: x\n")
    vault.set_password("llmbay", "DEEPSEEK_API_KEY", "new")
    kernel.reload()
    assert sent() == "old"


def test_a_locked_keyring_times_out_once_and_says_so(vault, refusal, sent, caplog, monkeypatch):
    monkeypatch.setattr("llmbay_credentials_local._keyring.TIMEOUT", 0.05)
    vault.set_password("llmbay", "DEEPSEEK_API_KEY", "k")
    vault.unlocked.clear()
    refusal(), refusal()
    assert sum("may be locked" in record.message for record in caplog.records) == 1
    vault.unlocked.set()
    (asker,) = vault.askers
    asker.join()
    assert sent() == "k"


def test_a_failing_keyring_is_named_without_its_words(vault, refusal, caplog):
    vault.stored["llmbay", "DEEPSEEK_API_KEY"] = RuntimeError("sk-hush")
    assert "sk-hush" not in refusal() + caplog.text
    assert "failed with RuntimeError" in caplog.text


def test_set_list_and_remove(llmbay, credentials, sent, refusal, monkeypatch):
    stored = llmbay("keys", "set", "DEEPSEEK_API_KEY", "--for", "https://a", stdin=" sk-hush\r\n")
    assert stored.exit_code == 0
    assert (sent(), stat.S_IMODE(credentials.stat().st_mode)) == ("sk-hush", 0o600)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hush-too")
    assert "shadows" in llmbay("keys", "set", "OPENAI_API_KEY", stdin="sk-hush").stderr
    listed = json.loads(llmbay("keys", "list", "--json").stdout)
    assert [(key["name"], key["source"], key["shadowed"]) for key in listed] == [
        ("DEEPSEEK_API_KEY", str(credentials), False),
        ("OPENAI_API_KEY", "environment", False),
        ("OPENAI_API_KEY", str(credentials), True),
    ]
    assert "sk-hush" not in llmbay("keys", "list").output + json.dumps(listed)
    assert "still set in the environment" in llmbay("keys", "remove", "OPENAI_API_KEY").stderr
    assert llmbay("keys", "remove", "DEEPSEEK_API_KEY").exit_code == 0
    assert "is not set" in refusal()  # though that left the file with nothing in it
    assert llmbay("keys", "remove", "DEEPSEEK_API_KEY").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["NAME"], "\n"),
        (["NAME"], "sk-hush\nsk-hush"),
        (["NAME", "sk-hush"], "k"),
        (["sk-hush"], "k"),
        (["NAME", "--for", "https://user:sk-hush@a"], "k"),
    ],
)
def test_set_refuses_without_repeating(llmbay, credentials, arguments, stdin):
    result = llmbay("keys", "set", *arguments, stdin=stdin)
    assert result.exit_code
    assert "sk-hush" not in result.output
    assert not credentials.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_prompt_does_not_show_what_is_typed(credentials):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "llmbay", "keys", "set", "OPENAI_API_KEY"]
    ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, start_new_session=True, **ends), open(ours, "r+b", 0) as screen:
        shown = b""
        for awaited, typed in ((b"Key for https://api.openai.com", b"sk-hush\n"), (b"Stored", b"")):
            while awaited not in shown:
                shown += screen.read(999)
            screen.write(typed)
    os.close(theirs)
    assert b"sk-hush" not in shown
    stored = yaml.safe_load(credentials.read_text())
    assert stored == {"OPENAI_API_KEY": {"https://api.openai.com": "sk-hush"}}


@pytest.mark.parametrize("in_keyring", [False, True])
def test_binding_keeps_the_old_key_where_it_is_in_use(kernel, vault, sent, settings, in_keyring):
    keys, name = Keys(kernel), "DEEPSEEK_API_KEY"
    keys.set(name, "old", for_url=[], keyring=in_keyring)
    keys.set(name, "new", for_url="https://b/v1", keyring=in_keyring)
    assert sent() == "old"
    settings.write_text(ROUTE.format("b"))
    kernel.reload()
    assert sent() == "new"
    keys.remove(name, for_url="https://a", keyring=in_keyring)
    keys.set(name, "newer", keyring=in_keyring)
    assert sent() == "newer"
    assert [key.origins for key in keys.list()] == [("https://b",)]


def test_a_key_can_be_set_while_the_settings_are_broken(llmbay, settings, credentials):
    settings.write_text("retry: [")
    credentials.write_text("# ours\nA: 1  # first\n")
    assert llmbay("keys", "set", "B", stdin="no").exit_code == 0
    assert "Nothing was stored" in llmbay("keys", "set", "OPENAI_API_KEY", stdin="k").stderr
    assert credentials.read_text() == '# ours\nA: 1  # first\nB: "no"\n'


def test_without_the_keyring_package_the_extra_is_named(llmbay, refusal, monkeypatch):
    monkeypatch.setattr("llmbay_credentials_local._keyring.is_installed", lambda: False)
    assert ".[keyring]" in llmbay("keys", "set", "NAME", "--keyring", stdin="k").stderr
    assert "is not set" in refusal()


def test_a_keyring_that_stores_nothing_is_not_taken_at_its_word(llmbay):
    result = llmbay("keys", "set", "NAME", "--keyring", stdin="k")
    assert (result.exit_code, "no working keyring" in result.stderr) == (1, True)


def test_only_a_key_that_nothing_names_gets_a_note(settings):
    settings.write_text("serve: {clients: {team-a: {api_key_env: TEAM_A_KEY, models: [a/b]}}}")
    assert Keys().set("TEAM_A_KEY", "k") == []
    assert "No route uses TEAM_B_KEY" in Keys().set("TEAM_B_KEY", "k")[0]
