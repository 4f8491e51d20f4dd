import pytest

from llmbay import Kernel
from llmbay_batch import BatchError, complete_file

MESSAGES = [{"role": "user", "content": "a"}]
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def line(url="/v1/chat/completions", **body):
    return {"custom_id": "q1", "method": "POST", "url": url, "body": body}


@pytest.mark.parametrize(
    "row",
    [
        line(
            messages=[{"role": "system", "content": "Be brief"}, *MESSAGES],
            max_completion_tokens=50,
            reasoning_effort="low",
            store=False,
            stream=True,
            n=1,
        ),
        line(
            "/v1/responses",
            input="a",
            instructions="Be brief",
            max_output_tokens=50,
            reasoning={"effort": "low"},
            store=False,
        ),
    ],
)
def test_the_body_is_the_request(kernel, model, write_prompts, records, row):
    summary = complete_file(kernel, write_prompts(row), "out.jsonl")
    (request,) = model.requests
    assert [message.text for message in request.messages] == ["Be brief", "a"]
    options = {"max_tokens": 50, "reasoning_effort": "low", "extra_body": {"store": False}}
    assert request.params.given() == options
    assert summary.unsent_fields == ["custom_id"]
    assert records("out.jsonl")[0].items() >= row.items()
    assert complete_file(kernel, "in.jsonl", "out.jsonl").skipped == 1


def test_each_line_keeps_its_model_on_the_batchs_route(kernel, model, write_prompts):
    names = ["gpt-x", "openai/gpt-oss", "scripted/b"]
    source = write_prompts(*(line(model=name, messages=MESSAGES) for name in names))
    complete_file(kernel, source, "out.jsonl")
    asked = [request.model for request in model.requests]
    assert asked == ["scripted/gpt-x", "scripted/openai/gpt-oss", "scripted/b"]
    with Kernel(discover=False) as bare, pytest.raises(BatchError, match="-m openai/gpt-x"):
        complete_file(bare, source, "other.jsonl")


def test_a_bodys_schema_checks_the_answer(kernel, write_prompts, records):
    named = {"name": "s", "schema": SCHEMA}
    source = write_prompts(
        line(messages=MESSAGES, response_format={"type": "json_schema", "json_schema": named}),
        line("/v1/responses", input=MESSAGES, text={"format": {"type": "json_schema", **named}}),
    )
    complete_file(kernel, source, "out.jsonl")
    assert [record["error_code"] for record in records("out.jsonl")] == ["invalid_output"] * 2


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (line("/v1/embeddings", input="a"), "its url is '/v1/embeddings'"),
        (line(messages=MESSAGES, n=3), "Remove n"),
        (line(messages=MESSAGES, logprobs=True), "no logprobs"),
        (line(messages=MESSAGES, model=4), "its model is not text"),
        (line(model="m"), "its body has no messages"),
    ],
)
def test_a_line_that_a_batch_cannot_answer_is_named(kernel, write_prompts, row, complaint):
    with pytest.raises(BatchError, match=f"line 1: .*{complaint}"):
        complete_file(kernel, write_prompts(row), "out.jsonl")


def test_a_row_with_a_prompt_may_have_a_body_as_data(kernel, asked, write_prompts):
    complete_file(kernel, write_prompts(line(messages=MESSAGES) | {"prompt": "b"}), "out.jsonl")
    assert asked() == ["b"]
