"""A default route gives way to a user's own of its name, and that name never falls back to it."""

import pytest
from click.testing import CliRunner

from llmbay import Finish, Kernel, LLMError, PluginError, Route, RouteSettings, Section, TextDelta
from llmbay_cli import main
from llmbay_llm_gemini import Gemini
from llmbay_llm_openai import OpenAI

GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
PROXY = "https://proxy.example/v1"


def users(**fields):
    return {"openai": {"routes": {"gemini": fields}}}


def where(kernel):
    route = kernel.status().routes.get("gemini")
    return route and (route.base_url, route.api_key_env)


async def answer(call):
    yield TextDelta("Mine.")
    yield Finish()


class Source:
    def llmbay_lifespan(self, host):
        self.publish = host.source("test", 5).publish


@pytest.fixture
def source():
    return Source()


@pytest.fixture
def kernel(source):
    with Kernel(plugins=[Gemini, OpenAI, source], discover=False) as kernel:
        yield kernel


def test_the_key_of_a_users_route_does_not_go_to_google_when_that_route_goes(kernel, source):
    assert where(kernel) == (GOOGLE, "GEMINI_API_KEY")
    source.publish(users(preset="gemini", base_url=PROXY))
    assert where(kernel) == (PROXY, "GEMINI_API_KEY")
    for later in ({}, {"gemini": {"temperature": 0}}, {}):
        source.publish(later)
        assert where(kernel) is None
    with pytest.raises(LLMError, match="no route 'gemini'"):
        kernel.complete("Hi", model="gemini/m")
    source.publish({"gemini": {"base_url": GOOGLE}})
    assert where(kernel) == (GOOGLE, "GEMINI_API_KEY")


def test_googles_key_does_not_go_to_a_route_that_moves_into_the_section(kernel, source):
    source.publish(users(base_url=PROXY, api_key_env="PROXY_KEY"))
    source.publish({"gemini": {"base_url": PROXY}})
    assert where(kernel) is None
    source.publish({"gemini": {"base_url": PROXY, "api_key_env": "PROXY_KEY"}})
    assert where(kernel) == (PROXY, "PROXY_KEY")


def test_the_default_returns_after_a_route_that_had_no_url_of_its_own(kernel, source):
    source.publish(users(preset="gemini"))
    assert where(kernel) == (f"{GOOGLE}/openai", "GEMINI_API_KEY")
    source.publish({})
    assert where(kernel) == (GOOGLE, "GEMINI_API_KEY")


def test_two_routes_that_both_have_settings_conflict():
    settings = users(preset="gemini") | {"gemini": {"temperature": 0}}
    with pytest.raises(PluginError, match="claimed by both"), Kernel(settings):
        pass


def test_an_adapter_outranks_it(kernel):
    kernel.register_adapter(answer, ["gemini"])
    assert kernel.complete("Hi", model="gemini/m").text == "Mine."


def test_a_strangers_plugin_keeps_its_section_and_its_route():
    class Stranger:
        llmbay_stream = staticmethod(answer)

        def llmbay_settings(self):
            return Section("gemini", RouteSettings)

        def llmbay_routes(self, settings):
            return [Route("gemini", settings)]

    with Kernel({"gemini": {"base_url": PROXY}}, [Stranger]) as kernel:
        assert kernel.complete("Hi", model="gemini/m").text == "Mine."


def test_routes_set_edits_the_users_route(llmbay_home):
    (llmbay_home / "settings.yaml").write_text("openai: {routes: {gemini: {preset: gemini}}}")
    arguments = ["routes", "set", "gemini", "--base-url", PROXY, "--no-key"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    with Kernel() as kernel:
        assert kernel.host.generation.owner("gemini").section == "openai"
        assert where(kernel) == (PROXY, None)
