"""What `embed` promises on any backend."""

import asyncio
import enum
import math
import pickle
import time
from array import array

import pytest

from llmbay import AsyncKernel, Embeddings, Kernel, LLMError, Route, RouteSettings, Section, Usage
from llmbay_testing import ScriptedServer, Vectors, word_vector

TEXTS = [f"passage {number}" for number in range(10)]


def lists(result):
    return [vector.tolist() for vector in result.vectors]


def sent(server):
    return [request.body["input"] for request in server.embeddings.requests]


class Backend:
    """A stranger's backend, which has no chat."""

    def __init__(self, answer):
        self.answer = answer

    def llmbay_settings(self):
        return Section("own", RouteSettings)

    def llmbay_routes(self, settings):
        return [Route("own", settings)]

    async def llmbay_embed(self, call):
        return await self.answer(call.request)


def test_vectors_come_in_order_as_float32_with_usage_and_model(kernel_for):
    result = kernel_for().embed(iter(TEXTS), model="house/m", dimensions=8)
    assert lists(result) == [word_vector(text, 8) for text in TEXTS]
    assert memoryview(result.vectors[0]).format == "f"
    assert (result.model, result.served_model, result.usage) == ("house/m", "m", Usage(20, 0))
    assert (result.dimensions, result.request_id) == (8, "req_1")
    assert pickle.loads(pickle.dumps(result)) == result
    assert repr(result).startswith("Embeddings(10 x 8, model='house/m'")


def test_a_string_is_one_text_and_no_texts_need_no_request(kernel_for, scripted_server):
    class Colour(enum.StrEnum):
        RED = "red"

    kernel = kernel_for()
    assert kernel.embed([], model="house/m").vectors == []
    assert lists(kernel.embed("two words", model="house/m")) == [word_vector("two words")]
    kernel.embed([Colour.RED, "half \ud83d"], model="house/m")
    assert sent(scripted_server) == [["two words"], ["red", "half \ufffd"]]


@pytest.mark.parametrize(
    ("texts", "options", "said"),
    [
        (["a", ""], {}, r"texts\[1\] is empty"),
        (["a", math.nan], {}, r"texts\[1\] is of type float"),
        ({"a", "b"}, {}, "not a set"),
        (b"a", {}, "not a bytes"),
        (None, {}, "not a NoneType"),
        ("a", {"dimensions": 0}, "dimensions="),
        ("a", {"temperature": 1}, "takes no temperature="),
        ("a", {"model": None}, "No embedding model"),
        ("a", {"model": "huose/m"}, "Did you mean 'house'"),
        ("a", {"model": "anthropic/m"}, "does not offer embed"),
        ("a", {"extra_body": {"input": ["b"]}}, "cannot change 'input'"),
    ],
)
def test_a_mistaken_call_sends_nothing(kernel_for, scripted_server, texts, options, said):
    with pytest.raises(LLMError, match=said):
        kernel_for(model="house/chat").embed(texts, **{"model": "house/m"} | options)
    assert sent(scripted_server) == []


@pytest.mark.parametrize(
    ("vectors", "dimensions", "said"),
    [
        ([[1.0]], None, "1 vectors for 2 texts"),
        ([[1.0], [1.0, 2.0]], None, "2 numbers where 1"),
        ([[1.0], [2.0]], 2, "1 numbers where 2"),
        ([[], []], None, "empty"),
        ([[1.0], [math.nan]], None, "NaN"),
        ([[1.0], [-math.inf]], None, "infinity"),
        ([[1.0], [1e39]], None, "infinity"),
        ([[1.0], [None]], None, "not a list of numbers"),
    ],
)
async def test_a_bad_vector_from_any_backend_is_an_error(vectors, dimensions, said):
    async def answer(request):
        return Embeddings(vectors, usage=Usage(2, 0))

    async with AsyncKernel(plugins=[Backend(answer)], discover=False) as kernel:
        with pytest.raises(LLMError, match=said) as caught:
            await kernel.embed(["a", "b"], model="own/m", dimensions=dimensions)
    assert caught.value.code == "bad_response"
    assert [spent.usage for spent in caught.value.spent] == [Usage(2, 0)]


def test_the_largest_finite_number_is_no_fault(scripted_model):
    scripted_model.embeddings.plays(Vectors([[3.4e38, -3.4e38]]))
    with Kernel(plugins=[scripted_model], discover=False) as kernel:
        assert kernel.embed("a", model="scripted/m").vectors == [array("f", [3.4e38, -3.4e38])]


def test_texts_are_split_by_count_and_by_size(kernel_for, scripted_server):
    kernel = kernel_for({"models": {"m": {"max_batch": 3, "max_batch_tokens": 10}}})
    texts = ["a", "b", "c", "d", "ééééé", "far over the limit", "e"]
    result = kernel.embed(texts, model="house/m")
    assert sorted(sent(scripted_server)) == sorted([texts[:3], *([text] for text in texts[3:])])
    assert lists(result) == list(map(word_vector, texts))
    assert (result.usage, len(result.spent)) == (Usage(10, 0), 5)


async def test_many_texts_go_eight_requests_at_a_time_and_keep_their_order():
    running, peak = set(), 0

    async def answer(request):
        nonlocal peak
        running.add(first := int(request.texts[0]))
        peak = max(peak, len(running))
        for _ in range(1 + first % 7):
            await asyncio.sleep(0)
        running.remove(first)
        return Embeddings([[int(text)] for text in request.texts])

    async with AsyncKernel(plugins=[Backend(answer)], discover=False) as kernel:
        result = await kernel.embed(map(str, range(20_000)), model="own/m")
    assert lists(result) == [[number] for number in range(20_000)]
    assert (peak, result.usage) == (8, None)


async def test_a_failed_part_stops_the_others_and_the_error_has_the_bill():
    cancelled = []

    async def answer(request):
        if request.texts == ("0",):
            return Embeddings([[1]], usage=Usage(5, 0))
        if request.texts == ("8",):
            raise LLMError("No.", "invalid_request")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.extend(request.texts)

    settings = {"own": {"models": {"m": {"max_batch": 1}}}}
    async with AsyncKernel(settings, [Backend(answer)], discover=False) as kernel:
        with pytest.raises(LLMError, match=r"texts\[8:9\]") as caught:
            await kernel.embed(map(str, range(50)), model="own/m")
    assert sorted(cancelled) == list("1234567")
    assert [spent.usage for spent in caught.value.spent] == [Usage(5, 0)]


async def test_the_timeout_is_for_the_whole_call():
    async def answer(request):
        await asyncio.sleep(0.02)
        return Embeddings([[1]])

    settings = {"own": {"models": {"m": {"max_batch": 1}}}}
    async with AsyncKernel(settings, [Backend(answer)], discover=False) as kernel:
        began = time.monotonic()
        with pytest.raises(LLMError) as caught:
            await kernel.embed(["a"] * 8000, model="own/m", timeout=0.1)
    assert caught.value.code == "timeout"
    assert time.monotonic() - began < 10


def test_a_task_uses_its_first_model_and_never_fails_over(kernel_for, scripted_server):
    kernel = kernel_for(router={"tasks": {"search": {"models": ["house/first", "house/second"]}}})
    assert kernel.embed("a", model="task/search").model == "house/first"
    scripted_server.embeddings.fails(503)
    with pytest.raises(LLMError, match="503"):
        kernel.embed("a", model="task/search")
    assert {request.body["model"] for request in scripted_server.embeddings.requests} == {"first"}


@pytest.mark.parametrize("moves", [True, False])
def test_no_part_from_before_a_move_is_joined_with_later_ones(kernel_for, scripted_server, moves):
    kernel = kernel_for(
        {"models": {"m": {"max_batch": 1}}},
        router={"tasks": {"search": {"models": ["house/m"]}}},
    )
    texts = [str(number) for number in range(20)]
    with ScriptedServer() as new:
        house = {"base_url": f"{new.url}/v1"} if moves else {"timeouts": {"idle": 50}}
        change = {
            "openai": {"routes": {"house": house}},
            "router": {"tasks": {"search": {"models": ["house/other"]}}},
        }

        def answer_and_change(request):
            if request.body["input"] == ["9"]:
                kernel.host.source("test", 150).publish(change)
            return Vectors([[1, int(request.body["input"][0])]])

        scripted_server.embeddings.responds(answer_and_change)
        new.embeddings.responds(lambda request: Vectors([[2, int(request.body["input"][0])]]))
        result = kernel.embed(texts * 3, model="task/search")
    assert result.model == "house/m"
    assert lists(result) == [[2 if moves else 1, int(text)] for text in texts * 3]
    assert len(result.spent) == len(sent(scripted_server)) + len(sent(new))
    assert (len(result.spent) > 60) == moves


@pytest.mark.parametrize("other", [Vectors([[1, 2]], "other"), Vectors([[1, 2, 3]])])
def test_parts_that_a_server_gave_from_different_models_are_refused(
    kernel_for, scripted_server, other
):
    scripted_server.embeddings.plays(Vectors([[1, 2]])).plays(other)
    with pytest.raises(LLMError, match="different models"):
        kernel_for({"models": {"m": {"max_batch": 1}}}).embed(["a", "b"], model="house/m")
