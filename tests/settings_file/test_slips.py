"""An operator's slip does not send a key, or a header, to an endpoint that it was not meant for."""

from pathlib import Path

import pytest

from llmbay import Kernel, LLMError
from llmbay_settings_file import Config

ROUTE = "model: echo/m\necho:\n  api_key_env: GATEWAY_KEY\n  base_url: https://{}\n"
GATEWAY = "deepseek:\n  base_url: https://gateway\n  api_key_env: GATEWAY_KEY\n"
VENDOR = "https://api.deepseek.com"
TYPO = "  seed: x\n"


@pytest.fixture
def kernel(start, settings, credentials):
    settings.write_text(ROUTE.format("a"))
    credentials.write_text("GATEWAY_KEY: old\n")
    return start()


@pytest.fixture
def sent(kernel):
    return lambda: kernel.complete("?").text


@pytest.mark.parametrize(
    "slip",
    [ROUTE.format("b") + TYPO, ROUTE.format("b") + "[", ROUTE.format("b").replace("echo:", "gw:")],
    ids=["invalid", "not YAML", "renamed"],
)
def test_a_new_key_waits_for_refused_settings(sent, save, settings, credentials, caplog, slip):
    save(settings, slip)
    save(credentials, "GATEWAY_KEY: new\n")
    assert [sent(), sent()] == ["https://a old"] * 2
    assert caplog.text.count("GATEWAY_KEY has changed") == 1
    save(settings, ROUTE.format("b"))
    assert sent() == "https://b new"


def test_a_new_key_in_a_dotenv_waits_too(start, save, settings):
    save(settings, ROUTE.format("a"))
    save(Path(".env"), "GATEWAY_KEY=old\n")
    kernel = start()
    save(settings, ROUTE.format("b") + TYPO)
    save(Path(".env"), "GATEWAY_KEY=new\n")
    assert kernel.complete("?").text == "https://a old"


@pytest.mark.parametrize("used_before", [True, False])
def test_a_new_key_in_the_environment_waits_too(start, save, settings, monkeypatch, used_before):
    monkeypatch.setenv("GATEWAY_KEY", "old")
    settings.write_text(ROUTE.format("a"))
    kernel = start()
    if used_before:
        kernel.complete("?")
    save(settings, ROUTE.format("b") + TYPO)
    monkeypatch.setenv("GATEWAY_KEY", "new")
    assert kernel.complete("?").text == "https://a old"
    save(settings, ROUTE.format("b"))
    assert kernel.complete("?").text == "https://b new"


def test_a_first_key_in_the_environment_is_not_sent_meanwhile(start, save, settings, monkeypatch):
    settings.write_text(ROUTE.format("a"))
    kernel = start()
    save(settings, ROUTE.format("b") + TYPO)
    monkeypatch.setenv("GATEWAY_KEY", "new")
    with pytest.raises(LLMError, match="settings that stand refused"):
        kernel.complete("?")


def test_a_key_exported_straight_after_a_save_never_meets_the_old_url(start, settings, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "old")
    settings.write_text(ROUTE.format("a"))
    kernel = start()
    settings.write_text(ROUTE.format("b"))
    monkeypatch.setenv("GATEWAY_KEY", "new")
    assert kernel.complete("?").text == "https://b new"


def test_refused_settings_hold_up_neither_a_bound_key_nor_a_removal(
    sent, save, settings, credentials
):
    save(settings, ROUTE.format("b") + TYPO)
    save(credentials, "GATEWAY_KEY: {'https://a': bound}\n")
    assert sent() == "https://a bound"
    save(credentials, "{}\n")
    with pytest.raises(LLMError, match="is not set"):
        sent()
    save(credentials, "GATEWAY_KEY: new\n")
    with pytest.raises(LLMError, match=r"Nothing was sent.*echo\.seed"):
        sent()


def test_a_fault_in_another_section_does_not_hold_up_a_key(sent, save, settings, credentials):
    save(settings, ROUTE.format("a").replace("echo/m", "no-slash"))
    save(credentials, "GATEWAY_KEY: new\n")
    assert sent() == "https://a new"


def test_a_key_saved_before_the_slip_is_used(kernel, sent, save, settings, credentials):
    save(credentials, "GATEWAY_KEY: new\n")
    kernel.reload()
    save(settings, ROUTE.format("b") + TYPO)
    kernel.reload()
    assert sent() == "https://a new"


def test_the_key_that_is_kept_is_the_one_that_the_present_url_had(
    kernel, sent, save, settings, credentials
):
    save(credentials, "GATEWAY_KEY: second\n")
    save(settings, ROUTE.format("a/other-tenant"))
    kernel.reload()
    save(settings, ROUTE.format("b") + TYPO)
    save(credentials, "GATEWAY_KEY: third\n")
    assert sent() == "https://a/other-tenant second"


def key_of(kernel, route):
    return kernel.run(kernel.host.key(kernel.host.generation.routes[route])).reveal()


@pytest.mark.parametrize(
    "line",
    [
        "OPENAI_BASE_URL=https://gateway/v1",
        "OPENAI_API_BASE=https://gateway/v1",
        "OPENAI_BASE_URL=${HOST}/v1",
        "OPENAI_BASE_URL: https://gateway/v1",
        "OPENAI_BASE_URL=https://user:sk-hush@gateway",
    ],
)
def test_a_dotenv_key_beside_a_url_does_not_go_to_the_vendor(line):
    Path(".env").write_text(f"OPENAI_API_KEY=sk-hush\n{line}\n")
    with Kernel() as kernel, pytest.raises(LLMError, match=line[:15]) as refusal:
        key_of(kernel, "openai")
    assert refusal.value.code == "missing_credential"
    assert "sk-hush" not in str(refusal.value)


def test_a_dotenv_key_goes_to_the_url_beside_it_once_the_settings_say_so():
    Path(".env").write_text("OPENAI_BASE_URL=https://gateway/v1\nOPENAI_API_KEY=k\n")
    with Kernel() as kernel:
        Config(kernel).set("openai.base_url", "https://gateway/v2")
        assert key_of(kernel, "openai") == "k"


@pytest.mark.parametrize(
    ("text", "command", "stays"),
    [
        (GATEWAY, "unset deepseek.base_url", "api_key_env"),
        (GATEWAY, 'set deepseek {"api_key_env":"GATEWAY_KEY"}', "api_key_env"),
        (
            "deepseek: {base_url: 'https://gateway', extra_headers: {X-Token: t}}\n",
            "unset deepseek.base_url",
            "extra_headers",
        ),
    ],
)
@pytest.mark.parametrize("stored", ["{}\n", "GATEWAY_KEY: k\n"])
def test_what_is_a_gateways_is_not_left_to_the_default_endpoint(
    llmbay, settings, credentials, text, command, stays, stored
):
    settings.write_text(text)
    credentials.write_text(stored)
    result = llmbay("config", *command.split())
    assert (result.exit_code, settings.read_text()) == (1, text)
    assert f"`llmbay config unset deepseek.base_url deepseek.{stays}`" in result.stderr
    result = llmbay("config", "unset", "deepseek.base_url", f"deepseek.{stays}")
    assert (result.exit_code, Config().get("deepseek")) == (0, {"base_url": VENDOR})
    assert "now goes to https://api.deepseek.com" in result.stderr


def test_a_url_may_be_unset_if_the_key_is_bound_or_stays_at_its_origin(settings, credentials):
    settings.write_text(GATEWAY.replace("gateway", "api.deepseek.com/v1"))
    assert Config().unset("deepseek.base_url") == []
    settings.write_text(GATEWAY)
    credentials.write_text("GATEWAY_KEY: {'https://gateway': k}\n")
    (note,) = Config().unset("deepseek.base_url")
    assert "now goes to https://api.deepseek.com" in note


@pytest.mark.parametrize(("field", "url"), [("baseURL", ""), ("base_ulr", "https://gateway")])
def test_an_invalid_url_is_not_taken_for_none(llmbay, settings, field, url):
    settings.write_text(f"deepseek:\n  api_key_env: GATEWAY_KEY\n  {field}: {url}\n")
    assert llmbay("config", "set", "deepseek.seed", "1").exit_code == 0
    assert llmbay("config", "unset", f"deepseek.{field}").exit_code == 1
    assert llmbay("config", "set", "deepseek.base_url", "https://gateway").exit_code == 0
    assert llmbay("config", "unset", "deepseek.base_ulr").exit_code == 0


@pytest.mark.parametrize("heading", ["gateway:", "deepsek:", "    deepseek:", "# deepseek:"])
def test_a_section_that_loses_its_heading_keeps_its_last_good_value(settings, save, heading):
    text = "model: a/{}\nretry:\n    deadline: 1\n{}\n    base_url: https://gateway\n"
    save(settings, text.format(0, "deepseek:"))
    with Kernel() as kernel:
        for number in (1, 2):
            save(settings, text.format(number, heading))
            status = kernel.reload()
            assert status.routes["deepseek"].base_url == "https://gateway"
            assert "deepseek" in status.refused
            assert status.model == f"a/{number}"
        save(settings, f"deepseek: {{base_url: {VENDOR!r}}}\n")
        status = kernel.reload()
        assert status.routes["deepseek"].base_url == "https://api.deepseek.com"
        assert status.refused == {}


@pytest.mark.parametrize("field", ["extra_headers", "models.m.extraHeaders"])
def test_headers_are_not_printed_and_do_not_move_to_another_origin(llmbay, credentials, field):
    field = f"deepseek.{field}"
    llmbay("config", "set", "deepseek.base_url", "https://a", f"{field}.X-Token", "hush")
    for asked in ([], ["deepseek"], [field], [f"{field}.X-Token"], [field, "--json"]):
        shown = llmbay("config", "get", *asked).output
        assert ("***" in shown, "hush" in shown) == (True, False)

    def move(url):
        return llmbay("routes", "set", "deepseek", "--base-url", url, "--key-stdin", stdin="k")

    refusal = move("https://b")
    assert (refusal.exit_code, credentials.exists()) == (1, False)
    remedy = refusal.stderr.split("`")[1].split()
    assert move("https://a/v2").exit_code == 0
    assert llmbay(*remedy[1:]).exit_code == 0
    assert move("https://b").exit_code == 0
