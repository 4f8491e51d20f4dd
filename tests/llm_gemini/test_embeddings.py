"""Embeddings through batchEmbedContents."""

import pytest

from llmbay import LLMError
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
