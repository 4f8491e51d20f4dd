"""Retry, limits, cost, telemetry and the cache, as they apply to embeddings."""

import pytest

from llmbay import EmbedRequest, LLMError, Spent, Usage
from llmbay_llm_cache import Fresh
from llmbay_testing import Answer, Vectors, word_vector
from llmbay_tokens import cost, estimate

ON = {"mode": "on"}


def lists(result):
    return [vector.tolist() for vector in result.vectors]


def sent(server):
    return [request.body["input"] for request in server.embeddings.requests]


def test_only_the_part_that_failed_is_sent_again(kernel_for, scripted_server):
    scripted_server.embeddings.fails(503, headers={"retry-after-ms": "1"}).plays(Answer())
    kernel = kernel_for({"models": {"m": {"max_batch": 1}}}, retry={"max_retries": 1})
    result = kernel.embed(["a", "b", "c"], model="house/m")
    assert lists(result) == list(map(word_vector, "abc"))
    assert len(sent(scripted_server)) == 4
    assert [failed.status for failed in result.failed_attempts] == [503]


def test_limits_charge_the_texts_before_the_server_has_counted(kernel_for, scripted_server):
    text = "word " * 5000
    assert estimate(EmbedRequest((text, text), model="house/m")) >= 10_000
    scripted_server.embeddings.fails(503).plays(Answer())
    kernel = kernel_for({"limits": {"tokens_per_minute": 1000}})
    with pytest.raises(LLMError, match="503"):
        kernel.embed(text, model="house/m")
    with pytest.raises(LLMError):
        kernel.embed("a", model="house/m", timeout=0.1)
    assert len(sent(scripted_server)) == 1


def test_cost_is_that_of_every_part(kernel_for):
    kernel = kernel_for({"models": {"m": {"max_batch": 1, "price": {"input": 2, "output": 0}}}})
    assert cost(kernel, kernel.embed(["a b", "c"], model="house/m")) == pytest.approx(6e-6)
    listed = Spent("openai/text-embedding-3-small", Usage(1_000_000, 0))
    assert cost(kernel, listed) == pytest.approx(0.02)


def test_the_cache_sends_only_the_texts_that_it_lacks(kernel_for, scripted_server):
    kernel = kernel_for(cache=ON)
    kernel.embed(["a", "b", "a"], model="house/m")
    mixed = kernel.embed(["b", "c", "a", "c"], model="house/m")
    again = kernel_for(cache=ON).embed(["c", "a"], model="house/m")
    assert sent(scripted_server) == [["a", "b"], ["c"]]
    assert (lists(mixed), mixed.cached) == (list(map(word_vector, "bcac")), False)
    assert mixed.usage == Usage(1, 0)
    assert (lists(again), again.cached) == (list(map(word_vector, "ca")), True)
    assert (again.model, again.served_model, cost(kernel, again)) == ("house/m", "m", 0)


def test_what_can_change_a_vector_misses_the_cache(kernel_for, scripted_server, monkeypatch):
    monkeypatch.setenv("HOUSE_KEY", "first-key")
    kernel = kernel_for({"api_key_env": "HOUSE_KEY"}, cache=ON)
    changes = [{}, {"model": "house/n"}, {"dimensions": 4}, {"extra_body": {"input_type": "query"}}]
    for change in [*changes, {"context": [Fresh()]}]:
        assert not kernel.embed("a", **{"model": "house/m"} | change).cached
    batching = {"api_key_env": "HOUSE_KEY", "models": {"m": {"max_batch": 1}}}
    assert kernel_for(batching, cache=ON).embed("a", model="house/m").cached
    monkeypatch.setenv("HOUSE_KEY", "second-key")
    assert not kernel.embed("a", model="house/m").cached


def test_vectors_of_a_servers_earlier_model_are_replaced(kernel_for, scripted_server):
    script, kernel = scripted_server.embeddings, kernel_for(cache=ON)
    script.plays(Vectors([[1]], "old")).plays(Vectors([[2]], "new")).plays(Vectors([[3]], "new"))
    kernel.embed("a", model="house/m")
    result = kernel.embed(["a", "b"], model="house/m")
    assert (lists(result), result.usage) == ([[3], [2]], Usage(2, 0))
    assert lists(kernel.embed("a", model="house/m")) == [[3]]


def test_a_recording_replays_in_any_order_without_a_key(kernel_for, scripted_server, monkeypatch):
    route = {"api_key_env": "HOUSE_KEY"}
    monkeypatch.setenv("HOUSE_KEY", "house-key")
    kernel_for(route, cache={"mode": "record"}).embed(["a", "b"], model="house/m")
    monkeypatch.delenv("HOUSE_KEY")
    kernel = kernel_for(route, cache={"mode": "replay"})
    assert lists(kernel.embed(["b", "a"], model="house/m")) == list(map(word_vector, "ba"))
    with pytest.raises(LLMError, match="no vector for 1 of these texts"):
        kernel.embed(["a", "c"], model="house/m")
    assert len(sent(scripted_server)) == 1


def test_calls_go_on_without_a_broken_cache(kernel_for, tmp_path):
    (path := tmp_path / "cache").write_text("This is no database. " * 20)
    result = kernel_for(cache={"path": str(path)}).embed("a", model="house/m")
    assert lists(result) == [word_vector("a")]


def test_telemetry_describes_embeddings_and_exports_no_text(kernel_for, otel):
    kernel = kernel_for(plugins=[otel.plugin], telemetry={"content": True})
    kernel.embed(["secret words", "b"], model="house/m", dimensions=8)
    (span,) = otel.spans("embeddings m")
    (attempt,) = otel.spans("attempt m")
    wanted = {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.embeddings.dimension.count": 8,
        "gen_ai.usage.input_tokens": 3,
        "llmbay.texts": 2,
    }
    assert wanted.items() <= span.attributes.items()
    assert attempt.parent.span_id == span.context.span_id
    assert "secret" not in span.to_json() + attempt.to_json()
    (point,) = otel.points("usage.input_tokens")
    assert (point.value, point.attributes["gen_ai.operation.name"]) == (3, "embeddings")
