"""Variables in values, words that might be switches, and the file's name."""

import json

import pytest

from llmbay import SettingsError
from llmbay_settings_file import Config


@pytest.fixture
def read(start, settings):
    def read(text):
        settings.write_text(text)
        return start().host.generation.routes["echo"].settings

    return read


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a-${TEAM}-${TEAM}", "a-pay-pay"),
        ("'${TEAM}'", "pay"),
        ("$${TEAM} $TEAM $$ $", "${TEAM} $TEAM $$ $"),
        ("${ODD}", "${TEAM}: [no\\1"),
        ("x${EMPTY}", "x"),
        ("[{deep: '${TEAM}'}]", [{"deep": "pay"}]),
        ("{'${TEAM}': 'no', b: \"on\", c: false}", {"${TEAM}": "no", "b": "on", "c": False}),
    ],
)
def test_a_variable_is_expanded_once_and_as_text(read, monkeypatch, written, meant):
    for name, value in {"TEAM": "pay", "ODD": "${TEAM}: [no\\1", "EMPTY": "", "N": "7"}.items():
        monkeypatch.setenv(name, value)
    route = read(f"echo:\n  max_tokens: ${{N}}\n  extra_body:\n    x: {written}\n")
    assert (route.max_tokens, route.extra_body) == (7, {"x": meant})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("stop:\n    - ${ABSENT}", r":3: echo.stop.0: the variable ABSENT is not set"),
        ("base_url: ${ABSENT:-hush}", r":2: .*expected \$\{NAME\}"),
        ("base_url: https://${hush", r":2: .*write \$\$\{"),
        ("apiKeyEnv: ${GW_KEY}", r":2: .*write GW_KEY without"),
        ("max_tokens: ${GW_KEY}", r":2: echo.max_tokens"),
        ("extra_body:\n    store: no", r":3: echo.extra_body.store: .*ambiguous"),
        ("extraBody: {a: {b: [x, OFF]}}", r":2: .*ambiguous"),
        ("models:\n    m:\n      extra_body: {a: Yes}", r":4: .*ambiguous"),
        ("extra_headers: &h {a: on}\n  extra_body: {<<: *h}", r":3: .*ambiguous"),
    ],
)
def test_a_value_in_doubt_is_an_error_with_its_line(read, monkeypatch, lines, message):
    monkeypatch.setenv("GW_KEY", "hush")
    with pytest.raises(SettingsError, match=message) as failure:
        read(f"echo:\n  {lines}\n")
    assert "hush" not in str(failure.value)


def test_such_a_fault_holds_back_only_its_own_section(start, settings, save):
    save(settings, "echo: {base_url: 'https://a'}\n")
    kernel = start()
    save(settings, "model: echo/new\necho: {base_url: 'https://${ABSENT}'}\nother: {a: '${B}'}\n")
    status = kernel.reload()
    assert (status.model, status.routes["echo"].base_url) == ("echo/new", "https://a")
    assert [*status.refused] == ["echo"]


def test_a_url_from_a_variable_follows_the_key_exported_with_it(start, settings, monkeypatch):
    settings.write_text("model: echo/m\necho:\n  base_url: ${GW_URL}\n  api_key_env: GW_KEY\n")
    monkeypatch.setenv("GW_URL", "https://first")
    kernel = start()
    for host in "ab":
        monkeypatch.setenv("GW_URL", f"https://{host}")
        monkeypatch.setenv("GW_KEY", f"key-{host}")
        assert kernel.complete("?").text == f"https://{host} key-{host}"
    monkeypatch.setenv("GW_URL", "https://c")
    assert kernel.reload().routes["echo"].base_url == "https://c"


@pytest.mark.parametrize("exported", [True, False])
def test_config_neither_prints_nor_writes_a_variables_value(
    llmbay, settings, monkeypatch, exported
):
    route = {"base_url": "https://a/${TOKEN}", "stop": ["${TOKEN}"]}
    settings.write_text(json.dumps({"openai": {"routes": {"gw": route}}}))
    if exported:
        monkeypatch.setenv("TOKEN", "hush")
    changed = llmbay("config", "set", "openai.routes.gw.seed", "1")
    assert (changed.exit_code, "TOKEN is not set" in changed.stderr) == (0, not exported)
    assert json.loads(llmbay("config", "get", "openai.routes.gw").stdout) == route | {"seed": 1}
    added = llmbay("config", "set", "deepseek.base_url", "https://b/${TOKEN}")
    assert added.exit_code == (0 if exported else 1)
    assert "hush" not in changed.output + added.output + settings.read_text()


def test_an_unset_variable_does_not_let_a_pasted_key_be_shown(llmbay, settings):
    settings.write_text("openai:\n  base_url: ${ABSENT}\n  api_key_env: sk-hush\n")
    result = llmbay("config", "get")
    assert (result.exit_code, "sk-hush" in result.output) == (1, False)


def test_config_set_takes_a_doubtful_word_only_in_quotes(llmbay, settings):
    for field, value in [("extra_body.store", "no"), ("extra_body", "{a: [On]}")]:
        assert "ambiguous" in llmbay("config", "set", f"openai.{field}", value).stderr
    assert not settings.exists()
    llmbay("config", "set", "openai.extra_body.lang", '"no"', "openai.models.m.tools", "no")
    assert (Config().get("openai.extra_body.lang"), Config().faults()) == ("no", [])


def test_config_set_mends_a_bare_word(llmbay, settings):
    settings.write_text("openai:\n  extra_body:\n    store: no\n    lang: no\n")
    assert "lang" in llmbay("config", "set", "openai.extra_body.store", "false").stderr
    assert llmbay("config", "set", "openai.extra_body.lang", '"no"').output == ""
    assert Config().get("openai.extra_body") == {"store": False, "lang": "no"}


def test_a_settings_yml_is_named_and_not_hidden_by_a_new_file(start, llmbay, settings):
    settings.with_suffix(".yml").write_text("model: echo/m\n")
    with pytest.raises(SettingsError, match=r"settings\.yml is not read"):
        start()
    assert "settings.yml" in llmbay("config", "set", "retry.max_retries", "1").stderr
    assert not settings.exists()
    settings.touch()
    assert start().status().model is None


@pytest.mark.parametrize(("written", "warns"), [("a/other", True), ("a/m", False), ("", False)])
def test_status_says_when_the_variable_overrides_a_written_model(
    llmbay, settings, monkeypatch, written, warns
):
    settings.write_text(f"model: {written}\n")
    monkeypatch.setenv("LLMBAY_MODEL", "a/m")
    shown = llmbay("status").stdout
    assert ("a/m" in shown, "LLMBAY_MODEL overrides" in shown) == (True, warns)
