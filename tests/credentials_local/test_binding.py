"""What llmbay stores is bound, and `--keep-key` takes it along."""

from pathlib import Path

import pytest

from llmbay import Kernel, LLMError, SettingsError
from llmbay_credentials_local import Keys, set_route
from llmbay_settings_file import Config

ROUTE = "openai:\n  routes:\n    gw:\n      api_key_env: GW_KEY\n      base_url: https://{}/v1\n"
SECOND = "    second: {api_key_env: GW_KEY, base_url: 'https://z'}\n"
KEEP = "routes", "set", "gw", "--base-url", "https://b/v1", "--keep-key"


@pytest.fixture
def kernel(settings):
    settings.write_text(ROUTE.format("a"))
    with Kernel() as kernel:
        yield kernel


def pair(kernel, name="gw"):
    kernel.reload()
    route = kernel.host.generation.routes[name]
    return route.origin, kernel.run(kernel.host.key(route)).reveal()


@pytest.mark.parametrize("where", [[], ["--keyring"]])
@pytest.mark.parametrize("moved_by_hand", [False, True])
def test_a_stored_key_moves_only_when_it_is_taken_along(
    vault, kernel, llmbay, settings, save, where, moved_by_hand
):
    assert "only for https://a." in llmbay("keys", "set", "GW_KEY", *where, stdin="hush").stdout
    assert pair(kernel) == ("https://a", "hush")
    half = llmbay("config", "set", "openai.routes.gw.base_url", "https://b/v1")
    assert (half.exit_code, "--keep-key" in half.stderr) == (1, True)
    if moved_by_hand:
        save(settings, ROUTE.format("b"))
        with pytest.raises(LLMError, match="only for https://a"):
            pair(kernel)
        assert "routes set gw --base-url URL --keep-key" in llmbay("status").stdout
    moved = llmbay(*KEEP)
    assert (moved.exit_code, "hush" in moved.output) == (0, False)
    assert pair(kernel) == ("https://b", "hush")
    assert (settings.read_text(), kernel.status().warnings) == (ROUTE.format("b"), [])


def test_a_key_is_bound_to_every_route_that_names_it_and_else_to_none(kernel, settings, save):
    save(settings, ROUTE.format("a") + SECOND)
    for key in ("first", "rotated"):
        Keys(kernel).set("GW_KEY", key)
        assert [pair(kernel), pair(kernel, "second")] == [("https://a", key), ("https://z", key)]
    Keys(kernel).set("UNUSED", "k")
    assert [key.origins for key in Keys().list()] == [("https://a", "https://z"), ()]
    Keys(kernel).set("GW_KEY", "its-own", for_url="https://z")
    with pytest.raises(SettingsError, match="--for"):
        Keys(kernel).set("GW_KEY", "whose?")
    set_route("gw", "https://b", keep_key=True)
    assert [pair(kernel)[1], pair(kernel, "second")[1]] == ["rotated", "its-own"]


@pytest.mark.parametrize("slip", ["      seed: x\n", "["])
@pytest.mark.parametrize("in_process", [False, True])
def test_a_key_is_not_bound_to_the_url_that_a_refused_edit_leaves(
    kernel, settings, save, slip, in_process
):
    keys = Keys(kernel if in_process else None)
    keys.set("GW_KEY", "old")
    save(settings, ROUTE.format("b") + slip)
    with pytest.raises(SettingsError, match=r"Nothing was stored.*--for"):
        keys.set("GW_KEY", "new")
    keys.set("GW_KEY", "new", for_url="https://b")
    assert pair(kernel) == ("https://a", "old")
    save(settings, ROUTE.format("b"))
    assert pair(kernel) == ("https://b", "new")


def test_a_stored_key_is_kept_though_this_shell_exports_another(kernel, llmbay, monkeypatch):
    Keys().set("GW_KEY", "stored")
    monkeypatch.setenv("GW_KEY", "exported")
    assert llmbay(*KEEP).exit_code == 0
    assert pair(kernel) == ("https://b", "exported")
    monkeypatch.delenv("GW_KEY")
    assert pair(kernel) == ("https://b", "stored")


def test_keeping_an_unbound_key_stores_nothing_and_carries_a_name_from_code(
    credentials, monkeypatch
):
    monkeypatch.setenv("MINE", "k")
    with Kernel({"deepseek": {"base_url": "https://a", "api_key_env": "MINE"}}) as kernel:
        assert set_route("deepseek", "https://b", keep_key=True, kernel=kernel) == "MINE"
        assert (pair(kernel, "deepseek"), credentials.exists()) == (("https://b", "k"), False)


@pytest.mark.parametrize(
    ("more", "keys", "message"),
    [
        ("", "{'https://a': one, 'https://b': two}", "another key for https://b"),
        ("", "{'https://y': one, 'https://z': two}", "several keys"),
        ("      extra_headers: {x-token: t}\n", "{'https://a': one}", "extra_headers"),
        ("      extra_body: {store: no}\n", "{'https://a': one}", "ambiguous"),
        ("      seed: x\n", "{'https://a': one}", "seed"),
    ],
)
def test_keeping_a_key_in_doubt_changes_nothing(llmbay, settings, credentials, more, keys, message):
    before = ROUTE.format("a") + more, f"GW_KEY: {keys}\n"
    settings.write_text(before[0])
    credentials.write_text(before[1])
    result = llmbay(*KEEP)
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert (settings.read_text(), credentials.read_text()) == before


def test_a_key_that_a_dotenv_binds_is_kept_only_for_the_url_beside_it():
    Path(".env").write_text("OPENAI_API_KEY=k\nOPENAI_BASE_URL=https://a/v1\n")
    with pytest.raises(SettingsError, match="bound by the URL beside it"):
        set_route("openai", "https://b", keep_key=True)
    set_route("openai", "https://a/v1", keep_key=True)
    assert Config().get("openai.base_url") == "https://a/v1"


@pytest.mark.parametrize("arguments", [{}, {"key": "k", "keep_key": True}])
def test_a_move_says_exactly_what_becomes_of_the_key(arguments):
    with pytest.raises(SettingsError, match="Give one of"):
        set_route("openai", "https://b", **arguments)
