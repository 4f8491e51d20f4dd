import pytest

import wire as w
from llmbay import Kernel, LLMError, Message, ModelFacts, SettingsError, ToolCall


def preset(name, **fields):
    return Kernel({"openai": {"routes": {"r": {"preset": name, **fields}}}})


def test_the_url_comes_from_settings_then_the_environment_then_the_vendor(monkeypatch):
    def url(settings):
        with Kernel({"deepseek": settings}) as kernel:
            return kernel.status().routes["deepseek"].base_url

    assert url({}) == "https://api.deepseek.com"
    monkeypatch.setenv("DEEPSEEK_BASE_URL", "http://127.0.0.1:1/env/")
    assert url({}) == "http://127.0.0.1:1/env"
    assert url({"base_url": "http://127.0.0.1:1/file"}) == "http://127.0.0.1:1/file"


def test_a_key_changed_in_the_environment_goes_with_its_url(server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url)
    with Kernel({"model": "deepseek/m"}) as kernel:
        for name in ("old", "new"):
            monkeypatch.setenv("DEEPSEEK_BASE_URL", f"{server.url}/{name}")
            monkeypatch.setenv("DEEPSEEK_API_KEY", name)
            kernel.complete("Hi")
        monkeypatch.setenv("DEEPSEEK_BASE_URL", "not a URL")
        with pytest.raises(LLMError, match="DEEPSEEK_BASE_URL must be"):
            kernel.complete("Hi")
    assert [(r.path.split("/")[1], r.key) for r in server.requests] == [("old",) * 2, ("new",) * 2]


def test_a_further_route_inherits_neither_key_nor_protocol(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-real-one")
    section = {"base_url": server.url, "temperature": 1, "routes": {"r": {"base_url": server.url}}}
    with Kernel({"openai": section}) as kernel:
        kernel.complete("Hi", model="openai/m")
        kernel.complete("Hi", model="r/m")
    seen = [(r.path, r.key, r.body.get("temperature")) for r in server.requests]
    assert seen == [("/responses", "sk-the-real-one", 1), ("/chat/completions", None, None)]


@pytest.mark.parametrize("route", [{}, {"preset": "azure"}, {"preset": "olama"}])
def test_a_route_that_does_not_say_where_it_is_is_refused(route):
    with pytest.raises(SettingsError, match=r"openai\.routes\.r"):
        Kernel({"openai": {"routes": {"r": route}}}).status()


@pytest.mark.parametrize(
    "name", ["ollama", "vllm", "llama.cpp", "openrouter", "gemini", "groq", "mistral", "dashscope"]
)
def test_a_preset_fills_in_the_url_and_the_keys_name(name):
    with preset(name) as kernel:
        route = kernel.status().routes["r"]
    assert route.base_url.startswith("http")
    assert route.api_key_env.endswith("_API_KEY")


def test_azure_takes_its_own_header_and_keeps_the_query(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    with preset("azure", base_url=f"{server.url}/openai/v1?api-version=preview") as kernel:
        kernel.complete("Hi", model="r/deployment", max_tokens=50)
    (request,) = server.requests
    assert request.path == "/openai/v1/responses?api-version=preview"
    assert (request.headers["api-key"], "authorization" in request.headers) == ("azure-key", False)
    assert request.body["max_output_tokens"] == 50


def test_a_dialect_is_followed_and_can_be_overridden_by_the_field(server):
    history = [
        "Go",
        Message.assistant(ToolCall("call_abc", "f")),
        Message.tool_result("call_abc", "ok"),
    ]
    with preset(
        "mistral", base_url=server.url, api_key_env=None, dialect={"streamOptions": True}
    ) as kernel:
        list(kernel.stream(history, model="r/m", seed=1))
    body = server.requests[0].body
    assert (body["random_seed"], "stream_options" in body) == (1, True)
    sent_id = body["messages"][2]["tool_call_id"]
    assert (len(sent_id), sent_id.isalnum()) == (9, True)
    assert body["messages"][1]["tool_calls"][0]["id"] == sent_id


def test_a_local_servers_key_is_optional_unless_the_route_names_one(server):
    with preset("ollama", base_url=server.url) as kernel:
        assert kernel.complete("Hi", model="r/m").text
    with (
        preset("ollama", base_url=server.url, api_key_env="MY_KEY") as kernel,
        pytest.raises(LLMError, match="MY_KEY"),
    ):
        kernel.complete("Hi", model="r/m")


@pytest.mark.parametrize(
    ("route", "after"), [("chat", "/models?after"), ("anthropic", "/v1/models?after_id")]
)
def test_models_are_listed_page_by_page(connect, server, route, after):
    server.plays(w.http(200, {"data": [{"id": "a&b"}], "has_more": True, "last_id": "a&b"}))
    server.plays(w.http(200, {"data": [{"id": "c", "max_input_tokens": 9, "max_tokens": 3}]}))
    models = connect(models={"c": {"max_output": 2}, "d": {}}).models(route)
    assert [(m.model.partition("/")[2], m.listed) for m in models] == [
        ("a&b", True),
        ("c", True),
        ("d", False),
    ]
    assert (models[1].facts.context_window, models[1].facts.max_output) == (9, 2)
    assert server.requests[1].path == f"{after}=a%26b"


def test_a_list_that_never_ends_is_an_error(kernel, server):
    server.plays(w.http(200, {"data": [{"id": "a"}], "has_more": True}))
    with pytest.raises(LLMError, match="never ends"):
        kernel.models("chat")


def test_listing_everything_falls_back_on_the_tables_which_are_valid(kernel, server):
    server.fails(500)
    models = kernel.models()
    assert {"openai/gpt-6-sol", "anthropic/claude-opus-5-6"} <= {m.model for m in models}
    assert not any(m.listed for m in models)
    for info in models:
        ModelFacts.model_validate(info.facts.model_dump(exclude={"thinking"}))
