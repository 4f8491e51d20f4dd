"""Embeddings on the Gemini API and on Vertex."""

import pytest

import wire as w
from llmbay import Kernel, LLMError
from llmbay_llm_gemini import Gemini
from llmbay_testing import word_vector

MODEL = "gemini/gemini-embedding-001"


def test_texts_go_a_hundred_at_a_time_each_with_the_parameters(kernel, server):
    texts = [f"text {number}" for number in range(101)]
    result = kernel.embed(texts, model=MODEL, dimensions=8, extra_body={"taskType": "CLUSTERING"})
    assert [vector.tolist() for vector in result.vectors] == [word_vector(t, 8) for t in texts]
    assert result.usage.input_tokens == 202
    last = min(server.embeddings.requests, key=lambda request: len(request.content))
    assert last.path == "/v1beta/models/gemini-embedding-001:batchEmbedContents"
    entry = {"model": "models/gemini-embedding-001", "content": {"parts": [{"text": "text 100"}]}}
    assert last.body == {
        "requests": [entry | {"outputDimensionality": 8, "taskType": "CLUSTERING"}]
    }


@pytest.mark.parametrize("model", [MODEL, "gemini/unknown"])
def test_a_text_that_the_server_would_cut_is_refused(kernel, server, model):
    with pytest.raises(LLMError, match="2,049 tokens") as caught:
        kernel.embed(["short", "word " * 2049], model=model)
    assert (caught.value.code, server.embeddings.requests) == ("context_overflow", [])
    assert len(kernel.embed("word " * 2048, model=model).vectors) == 1


def test_texts_that_must_be_counted_are_spread_over_requests(kernel, server):
    texts = [f"{number} {'word ' * 600}" for number in range(10, 40)]
    result = kernel.embed(texts, model=MODEL, dimensions=8)
    assert [vector.tolist() for vector in result.vectors] == [word_vector(t, 8) for t in texts]
    assert [len(request.body["requests"]) for request in server.embeddings.requests] == [10] * 3


@pytest.fixture(params=["gemini-embedding-001", "text-embedding-005"])
def on_vertex(request, server):
    """Embeds texts that are numbers. The server says that it has cut any that is negative."""

    def respond(received):
        is_gemini = "content" in received.body
        if is_gemini:
            number = int(received.body["content"]["parts"][0]["text"])
            answer = {"embedding": {"values": [number, 1]}, "truncated": number < 0}
            return w.http(200, answer | {"usageMetadata": {"promptTokenCount": 2}})
        [number] = [int(instance["content"]) for instance in received.body["instances"]]
        entry = {"values": [number, 1], "statistics": {"token_count": 2, "truncated": number < 0}}
        return w.http(200, {"predictions": [{"embeddings": entry}]})

    server.responds(respond)
    route = {"preset": "vertex", "region": "eu", "project": "acme-1", "api_key_env": None}
    settings = {"gemini": {"base_url": f"{server.url}/v1beta1", **route}}
    with Kernel(settings, [Gemini], discover=False) as kernel:
        yield lambda *texts: kernel.embed(texts, model=f"gemini/{request.param}")


def test_vertex_gives_vectors_in_order(on_vertex):
    result = on_vertex("3", "1", "2")
    assert [vector.tolist() for vector in result.vectors] == [[3, 1], [1, 1], [2, 1]]
    assert result.usage.input_tokens == 6


def test_a_vector_that_vertex_marks_as_cut_is_refused(on_vertex):
    with pytest.raises(LLMError, match=r"texts\[1:2\]") as caught:
        on_vertex("3", "-1")
    assert caught.value.code == "context_overflow"
