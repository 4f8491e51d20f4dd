import json

import pytest

from llmbay_testing import ScriptedServer


def checked(llmbay, *options):
    result = llmbay("status", "--check", "--json", *options)
    return result.exit_code, json.loads(result.stdout)["checks"]


def test_status_says_which_keys_are_set_and_never_shows_one(llmbay, server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "the-secret-value")
    text, data = llmbay("status").output, llmbay("status", "--json").output

    keys = {name: route["key"] for name, route in json.loads(data)["routes"].items()}
    assert keys.items() >= {"deepseek": "set", "openai": "missing", "house": "not needed"}.items()
    assert "DEEPSEEK_API_KEY set" in text
    assert server.url in text
    assert "the-secret-value" not in text + data
    assert not server.requests


def test_bad_settings_are_one_line_with_the_place(llmbay, llmbay_home):
    (llmbay_home / "settings.yaml").write_text("retry:\n  max_retrys: 1\nmodel: oops\n")
    result = llmbay("status")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "settings.yaml:2" in result.stderr


def test_the_check_asks_for_an_answer_and_only_on_configured_routes(llmbay, server):
    code, checks = checked(llmbay)

    assert (code, checks.pop("house")["result"]) == (0, "ok")
    assert {check["result"] for check in checks.values()} == {"skipped"}
    assert [request.body["model"] for request in server.requests] == ["7b"]


def test_a_key_alone_makes_a_route_worth_checking(llmbay, scripted_server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", scripted_server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "the-deepseek-key")
    assert checked(llmbay)[1]["deepseek"]["result"] == "ok"
    assert scripted_server.requests[0].key == "the-deepseek-key"


def test_with_nothing_to_try_the_check_does_not_pass(llmbay):
    result = llmbay("status", "--check")
    assert result.exit_code == 1
    assert "nothing was tried" in result.stderr


@pytest.mark.parametrize(
    ("status", "code", "fix"),
    [(401, "auth", "api_key_env"), (402, "quota", "credit"), (404, "invalid_request", "base_url")],
)
def test_a_failure_comes_with_its_fix(llmbay, server, status, code, fix):
    server.fails(status)
    exit_code, checks = checked(llmbay)
    assert (exit_code, checks["house"]["code"]) == (1, code)
    assert fix in checks["house"]["fix"]
    assert f"Fix: {checks['house']['fix']}" in llmbay("status", "--check").stdout


def test_neither_a_retry_nor_the_cache_hides_a_failure(llmbay, scripted_server, save_settings):
    route = {"base_url": scripted_server.url, "models": {"7b": {}}}
    save_settings(openai={"routes": {"house": route}}, cache={"mode": "on"})
    scripted_server.answers("OK").fails(503).answers("OK")

    assert [checked(llmbay)[1]["house"]["code"] for _ in range(2)] == [None, "server"]


def test_each_route_gets_its_own_verdict(llmbay, scripted_server, save_settings):
    scripted_server.answers("OK", hold_after=0)
    with ScriptedServer() as listing:
        listing.sends(b'{"data": [{"id": "found"}]}', headers={"content-type": "application/json"})
        listing.answers("OK")
        routes = {
            "silent": {"base_url": scripted_server.url, "models": {"m": {}}},
            "keyless": {"base_url": scripted_server.url, "api_key_env": "ABSENT_KEY"},
            "listing": {"base_url": listing.url},
        }
        save_settings(model="gone/m", openai={"routes": routes})
        checks = checked(llmbay, "--timeout", 0.7)[1]

    assert "listing/found answered" in checks["listing"]["detail"]
    codes = [checks[name]["code"] for name in ("silent", "keyless", "gone")]
    assert codes == ["timeout", "missing_credential", "no_route"]


def test_models_lists_what_the_endpoint_names_unless_offline(llmbay, server):
    listed = json.dumps({"data": [{"id": "odd\x1b[2Jname"}]}).encode()
    server.sends(listed, headers={"content-type": "application/json"})

    assert "house/odd" not in llmbay("models", "--offline").stdout
    assert not server.requests
    assert "house/odd\\x1b[2Jname" in llmbay("models", "house").stdout
    (model,) = json.loads(llmbay("models", "house", "--json").stdout)
    assert (model["model"], model["listed"]) == ("house/odd\x1b[2Jname", True)


def test_plugins_shows_the_chain_in_order_and_what_failed(llmbay, install):
    install("unlucky", "import a_missing_library", "llmbay")
    listing = json.loads(llmbay("plugins", "--json").stdout)

    errors = {plugin["name"]: plugin["error"] for plugin in listing["plugins"]}
    assert errors["llm_retry"] is None
    assert "a_missing_library" in errors["unlucky"]
    assert listing["chain"]["call"][-2:] == ["structured", "retry"]
    assert "structured > retry" in llmbay("plugins").stdout


def test_a_key_that_was_refused_comes_with_the_reason(llmbay, llmbay_home):
    file = llmbay_home / "credentials.yaml"
    file.write_text("DEEPSEEK_API_KEY: the-secret-value\n")
    file.chmod(0o666)
    route = json.loads(llmbay("status", "--json").stdout)["routes"]["deepseek"]
    assert (route["key"], "chmod" in route["key_fault"]) == ("unusable", True)
    assert "chmod" in checked(llmbay)[1]["deepseek"]["detail"]
    for command in (["status"], ["ask", "Hi"]):
        output = llmbay(*command).output
        assert "chmod" in output
        assert "the-secret-value" not in output
