"""What goes to an OpenAI-compatible server, and how its answers are read."""

import json
import socket

import pytest
from openai.types import EmbeddingCreateParams

from llmbay import LLMError, Usage
from llmbay_testing import Raw, ScriptedServer


def body(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return Raw([content], headers={"content-type": "application/json"})


def test_the_request_has_the_key_and_extras_but_no_chat_parameter(
    kernel_for, scripted_server, monkeypatch
):
    monkeypatch.setenv("HOUSE_KEY", "house-key")
    route = {"api_key_env": "HOUSE_KEY", "temperature": 1, "extra_headers": {"x-team": "a"}}
    kernel_for(route).embed(["a"], model="house/m", dimensions=4, extra_body={"user": "u"})
    (request,) = scripted_server.embeddings.requests
    assert (request.path, request.key) == ("/v1/embeddings", "house-key")
    assert request.headers["x-team"] == "a"
    wanted = {"model": "m", "input": ["a"], "dimensions": 4, "encoding_format": "base64"}
    assert request.body == wanted | {"user": "u"}
    assert request.body.keys() <= EmbeddingCreateParams.__annotations__.keys()


def test_numbers_of_another_type_are_not_asked_for_in_base64(kernel_for, scripted_server):
    kernel_for().embed("a", model="house/m", extra_body={"output_dtype": "int8"})
    assert scripted_server.embeddings.requests[0].body["encoding_format"] == "float"


@pytest.mark.parametrize(
    "data",
    [
        [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": "AACAPw=="}],
        [{"embedding": [1.0]}, {"embedding": [2.0]}],
        [{"index": 1, "embedding": [2.0]}, {"embedding": [1.0]}],
    ],
)
def test_vectors_are_ordered_by_index_in_either_form(kernel_for, scripted_server, data):
    scripted_server.embeddings.plays(body({"data": data, "usage": {"total_tokens": 2}}))
    result = kernel_for().embed(["a", "b"], model="house/m")
    assert ([list(vector) for vector in result.vectors], result.usage) == ([[1], [2]], Usage(2, 0))


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ({"data": [{"index": 0, "embedding": [1]}] * 2}, "bad_response"),
        ({"data": [{"index": i, "embedding": [1]} for i in (0, 2)]}, "bad_response"),
        ({"data": [{"embedding": [None]}] * 2}, "bad_response"),
        ({"data": [{"embedding": "AACA"}] * 2}, "bad_response"),
        ({"data": [{"embedding": "AADAfw=="}] * 2}, "bad_response"),
        ({"object": "list"}, "bad_response"),
        (b"<html>Sign in</html>", "bad_response"),
        (b'{"data": [{"embedding": [1.0', "truncated"),
        (b"", "empty_response"),
        ({"error": {"code": 429, "message": "Slow down."}}, "rate_limit"),
    ],
)
def test_a_bad_body_is_an_error(kernel_for, scripted_server, content, code):
    scripted_server.embeddings.plays(body(content))
    with pytest.raises(LLMError) as caught:
        kernel_for().embed(["a", "b"], model="house/m")
    assert caught.value.code == code


def test_a_text_that_is_too_long_is_not_retried_whatever_the_status(kernel_for, scripted_server):
    scripted_server.embeddings.fails(500, "input (600 tokens) is too large to process.")
    with pytest.raises(LLMError, match="shorter passages") as caught:
        kernel_for(retry={"max_retries": 2}).embed("a", model="house/m")
    assert (caught.value.code, len(scripted_server.embeddings.requests)) == ("context_overflow", 1)


def test_ollama_is_told_not_to_cut_a_text(kernel_for, scripted_server):
    scripted_server.plays(body({"model": "m", "embeddings": [[1, 2]], "prompt_eval_count": 3}))
    result = kernel_for({"preset": "ollama"}).embed("a", model="house/m")
    (request,) = scripted_server.requests
    assert request.path == "/api/embed"
    assert request.body == {"model": "m", "input": ["a"], "truncate": False}
    assert (list(result.vectors[0]), result.usage) == ([1, 2], Usage(3, 0))


def test_ollama_is_known_by_its_port(kernel_for, monkeypatch):
    try:
        listener = socket.create_server(("127.0.0.1", 11434))
    except OSError:
        pytest.skip("Ollama's port is taken.")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: listener)
    with ScriptedServer() as server:
        server.plays(body({"embeddings": [[1, 2]]}))
        kernel_for({"base_url": f"{server.url}/v1"}).embed("a", model="house/m")
    assert [(each.path, each.body["truncate"]) for each in server.requests] == [
        ("/api/embed", False)
    ]


def test_googles_compatible_endpoint_gets_no_text_that_it_may_cut(kernel_for, scripted_server):
    models = {"large": {"max_input": 8192}}
    kernel = kernel_for({"preset": "gemini", "api_key_env": None, "models": models})
    with pytest.raises(LLMError, match="2,050 bytes") as caught:
        kernel.embed(["short", "é" * 1025], model="house/m")
    assert (caught.value.code, scripted_server.embeddings.requests) == ("context_overflow", [])
    assert len(kernel.embed("é" * 1024, model="house/m").vectors) == 1
    assert len(kernel.embed("é" * 1025, model="house/large").vectors) == 1
