"""Where a sign-in may go, and what the presets know. Nothing here signs in."""

import json
import sys

import pytest

from llmbay import Kernel, LLMError, SettingsError, Spent, Usage
from llmbay_credentials_local import set_route
from llmbay_settings_file import Config
from llmbay_tokens import cost

GATEWAY, OTHER = "https://gateway.example/v1", "https://other.example/v1"
VERTEX = {"preset": "vertex", "project": "acme-1", "auth": "google"}


def key_of(kernel, name="openai"):
    return kernel.run(kernel.host.key(kernel.host.generation.routes[name]))


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-vendors-key")
    with Kernel() as kernel:
        kernel.status()
        yield kernel


def publish(kernel, priority=50, **fields):
    kernel.host.source(f"layer {priority}", priority).publish({"openai": fields})
    return kernel.status().refused.get("openai")


@pytest.mark.parametrize(
    "fields", [{}, {"preset": "groq"}, {"preset": "bedrock", "region": "us-east-1"}]
)
def test_a_token_does_not_follow_a_default_to_a_foreign_host(kernel, fields):
    publish(kernel, auth="entra", **fields)
    with pytest.raises(LLMError, match="not that cloud's"):
        key_of(kernel)


def test_a_token_does_not_follow_a_variable_to_a_foreign_host(kernel, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://acme.openai.azure.com.example/v1")
    publish(kernel, auth="entra")
    with pytest.raises(LLMError, match="not that cloud's"):
        key_of(kernel)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://acme.openai.azure.com/openai/v1")
    publish(kernel, auth="entra")
    assert key_of(kernel).auth


def test_another_endpoint_of_the_route_gets_no_token(kernel):
    publish(kernel, auth="entra", base_url=GATEWAY)
    route = kernel.host.generation.routes["openai"]
    assert kernel.run(kernel.host.key(route.at(OTHER, None))) is None
    with pytest.raises(LLMError, match="not that cloud's"):
        kernel.run(kernel.host.key(route.at(OTHER, route.api_key_env)))


def test_every_endpoint_of_a_pool_signs_in(kernel):
    publish(kernel, auth="entra", endpoints=[{"base_url": GATEWAY}, {"base_url": OTHER}])
    endpoints = kernel.host.generation.routes["openai"].endpoints
    keys = [kernel.run(kernel.host.key(endpoint)) for endpoint in endpoints]
    assert [bool(key.auth) for key in keys] == [True, True]
    assert "auth" in publish(kernel, auth="entra", endpoints=[{"api_key_env": "K"}])


def test_a_route_that_loses_its_preset_does_not_go_to_the_vendor(kernel):
    publish(kernel, preset="bedrock", region="us-east-1", api_key_env="BEDROCK_KEY")
    assert "preset" in publish(kernel, region="us-east-1", api_key_env="BEDROCK_KEY")
    assert "amazonaws.com" in kernel.status().routes["openai"].base_url


@pytest.mark.parametrize("lost", ["auth", "base_url"])
def test_a_lost_line_changes_nothing(kernel, lost):
    fields = {"auth": "entra", "base_url": GATEWAY}
    publish(kernel, **fields)
    del fields[lost]
    assert "has lost" in publish(kernel, **fields)
    assert (kernel.status().routes["openai"].base_url, key_of(kernel).reveal()) == (GATEWAY, "")


@pytest.mark.parametrize(
    "below", [{"base_url": GATEWAY}, {"preset": "bedrock", "region": "us-east-1"}]
)
def test_a_layer_that_moves_the_route_does_not_inherit_its_sign_in(kernel, below):
    publish(kernel, 50, auth="aws", **below)
    assert "has lost" in publish(kernel, 60, base_url=OTHER)
    assert publish(kernel, 60, base_url=OTHER, api_key_env=None) is None
    assert key_of(kernel) is None


def test_another_account_is_held_back_while_the_settings_stand_refused(kernel, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "for-the-gateway")
    publish(kernel, auth="aws", base_url=GATEWAY)
    assert publish(kernel, auth="aws", base_url=OTHER, temperature="hot")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "for-the-other")
    assert key_of(kernel).reveal() == "for-the-gateway"


def test_commands_move_a_sign_in_only_when_told_to(llmbay_home):
    (llmbay_home / "settings.yaml").write_text(
        json.dumps({"openai": {"base_url": GATEWAY, "auth": "entra"}})
    )
    with pytest.raises(SettingsError, match=r"openai\.auth with it"):
        Config().unset("openai.base_url")
    set_route("openai", OTHER, keep_key=True)
    route = Config().routes()["openai"]
    assert (route.base_url, route.settings.auth) == (OTHER, "entra")
    name = set_route("openai", GATEWAY, "a-stored-key")
    assert Config().routes()["openai"].api_key_env == name


@pytest.mark.parametrize(
    ("auth", "module", "extra"),
    [
        ("aws", "botocore", "aws"),
        ("entra", "azure.identity", "azure"),
        ("google", "google.auth", "google"),
    ],
)
def test_a_missing_extra_is_named(kernel, monkeypatch, auth, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    publish(kernel, auth=auth, base_url=GATEWAY)
    with pytest.raises(LLMError, match=rf'pip install "\.\[{extra}\]"'):
        key_of(kernel)


def test_an_unknown_way_to_sign_in_is_not_given_the_vendors_key(kernel):
    publish(kernel, auth="azure", base_url=GATEWAY)
    with pytest.raises(LLMError, match="has aws, entra and google"):
        key_of(kernel)


@pytest.mark.parametrize(
    ("fields", "blamed"),
    [
        ({"preset": "bedrock"}, "region"),
        ({"preset": "bedrock", "region": "s3-us-west-2"}, "region"),
        ({"preset": "bedrock", "region": "us-east-1.example.com/"}, "region"),
        ({"preset": "bedrock", "region": "us-east-1", "auth": "aws", "api_key_env": "K"}, "auth"),
        (VERTEX | {"region": "example.com#"}, "region"),
        (VERTEX | {"region": "us-east-1"}, "region"),
        (VERTEX | {"region": "global", "project": "../other"}, "project"),
        (VERTEX | {"region": "global", "project": None}, "project"),
        (VERTEX | {"region": "global", "auth": None}, "auth: google"),
        ({"preset": "azure"}, "base_url"),
    ],
)
def test_a_route_that_cannot_be_placed_is_refused(connect, fields, blamed):
    with pytest.raises(SettingsError, match=rf"anthropic\.routes\.cloud.*{blamed}"):
        connect("anthropic", **fields).status()


@pytest.mark.parametrize(
    ("section", "plain", "on_the_cloud"),
    [
        ("anthropic", "claude-sonnet-5-6", "global.anthropic.claude-sonnet-5-6"),
        ("anthropic", "claude-haiku-4-5", "us-gov.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("anthropic", "claude-haiku-4-5", "claude-haiku-4-5@20251001"),
        (
            "anthropic",
            "claude-opus-4-6",
            "arn:aws:bedrock:x:1:inference-profile/eu.anthropic.claude-opus-4-6-v1",
        ),
        ("openai", "gpt-5.6-luna", "openai.gpt-5.6-luna"),
    ],
)
def test_facts_are_found_by_a_clouds_id(connect, section, plain, on_the_cloud):
    routes = connect(section, preset="bedrock", region="us-east-1").host.generation.routes
    found, known = routes["cloud"].facts(on_the_cloud), routes[section].facts(plain)
    assert (found.max_output, found.efforts) == (known.max_output, known.efforts) != (None, None)


@pytest.mark.clouds
@pytest.mark.parametrize(
    ("fields", "model", "dollars"),
    [
        ({"preset": "bedrock", "region": "us-east-1"}, "global.anthropic.claude-sonnet-5-6", 0.2),
        ({"preset": "bedrock", "region": "us-east-1"}, "us.anthropic.claude-sonnet-5-6", 0.22),
        ({"preset": "bedrock-mantle", "region": "us-east-1"}, "anthropic.claude-sonnet-5-6", 0.22),
        (VERTEX | {"region": "global"}, "claude-haiku-4-5@20251001", 0.1),
        (
            {"preset": "azure", "base_url": "https://a.services.ai.azure.com"},
            "claude-haiku-4-5",
            0.1,
        ),
    ],
)
def test_prices_are_found_by_a_clouds_id(connect, fields, model, dollars):
    spent = Spent(f"cloud/{model}", Usage(input_tokens=100_000, output_tokens=0), None)
    assert cost(connect("anthropic", **fields), spent) == pytest.approx(dollars)
