"""`stream.outputs()` shows the object while it arrives."""

import asyncio
import json

import pytest

from llmbay import AsyncKernel, LLMError
from llmbay_llm_structured import Structured

ANY_OBJECT = {"type": "json_object"}


def grown(kernel, output=ANY_OBJECT, **options):
    with kernel.stream("Go", output=output, **options) as stream:
        return list(stream.outputs())


def test_text_shows_as_it_grows_and_a_number_once_it_is_whole(kernel, model):
    model.answers('Fill {this}:\n```json\n{"a": ["x', 'y", 1', '2, {"k', '": nu', "ll}]}", "\n```")
    assert grown(kernel) == [
        {"a": ["x"]},
        {"a": ["xy"]},
        {"a": ["xy", 12, {}]},
        {"a": ["xy", 12, {"k": None}]},
    ]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7])
def test_escapes_survive_any_split(kernel, model, size):
    value = {"é\n": 'a"\\😀é', "": [-1.5e3, True, "", [], {}]}
    text = json.dumps(value)
    model.answers(*(text[at : at + size] for at in range(0, len(text), size)))
    snapshots = grown(kernel)
    assert snapshots[-1] == value
    assert all(value["é\n"].startswith(each["é\n"]) for each in snapshots)


def test_a_large_value_is_copied_in_proportion_to_its_size(kernel, model):
    text = json.dumps({"value": [1] * 20_000})
    model.answers(*(text[at : at + 20] for at in range(0, len(text), 20)))
    snapshots = grown(kernel, list[int])
    assert snapshots[-1] == [1] * 20_000
    assert len(snapshots) > 50
    assert sum(map(len, snapshots)) < 40 * len(text)


def test_an_async_stream_grows_afresh_after_a_repair(model):
    async def read():
        async with AsyncKernel(plugins=[model, Structured], discover=False) as kernel:
            options = {"model": "scripted/m", "output": list[int], "restart": True}
            stream = kernel.stream("Go", **options)
            return [each async for each in stream.outputs()], stream.reply.output

    model.answers('{"value": ["one"]}')
    model.answers("[1,", "2]")
    assert asyncio.run(read()) == ([["one"], [1], [1, 2]], [1, 2])


def test_a_cut_answer_ends_in_its_error(kernel, model):
    model.answers('{"a": "b', finish="length")
    with pytest.raises(LLMError, match="cut off"):
        grown(kernel)


def test_it_needs_an_output(kernel):
    with pytest.raises(ValueError, match="needs output="):
        grown(kernel, None)
