from pathlib import Path

import pytest

from llmbay import AsyncKernel, Kernel, LLMError
from llmbay_batch import BatchError, complete_file
from llmbay_llm_router import Router
from llmbay_llm_structured import Structured
from llmbay_testing import ScriptedModel
from llmbay_tokens import Tokens


def run(kernel, name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return complete_file(kernel, name, "out.jsonl", **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,prompt\n1,"Café, please"\n2,b\n'),
        ("a.CSV", '\ufeffID , Prompt \r\n1, "Café, please"\r\n\r\n2, b \r\n,\r\n'),
        ("a.csv", "sep=;\nid;prompt;\n1;Café, please;\n2;b;"),
        ("a.csv", 'My export\n\nid,prompt\r1,"Café, please"\r2,b\r'),
        ("a.csv", "prompt\nCafé, please\nb\n"),
        ("a.tsv", "prompt\tid\nCafé, please\t1\nb\t2\n"),
        ("a.jsonl", '\ufeff{"Prompt": "Caf\\u00e9, please"}\r\n  \r\n"b"'),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "Café, please"}]}\n{"prompt": "b"}'),
    ],
)
def test_files_as_people_save_them_give_the_same_prompts(kernel, asked, name, content):
    assert run(kernel, name, content).answered == 2
    assert asked() == ["Café, please", "b"]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.jsonl", '"a"\n\n{"prompt": "b"\n', "line 3: .*one object on each line"),
        ("a.jsonl", '"a"\n[{"prompt": "a"}]', "line 2: this is not a JSON object"),
        ("a.jsonl", "[" * 100_000, "line 1: "),
        ("a.jsonl", '"a"\n{"prompt": " "}\n{"text": "c"}', "line 2: it has no prompt.*\n.*line 3"),
        ("a.jsonl", '{"prompt": 7}', "line 1: its prompt is not text"),
        ("a.jsonl", '{"prompt": "a", "Prompt": "b"}', "line 1: it has prompt twice"),
        ("a.jsonl", '{"prompt": "a", "messages": ["b"]}', "line 1: it has both"),
        ("a.jsonl", '{"prompt": "a", "tools": 3}', "line 1: its tools cannot be read"),
        ("a.jsonl", '{"messages": [{"content": "a"}]}', "line 1: .*lacks the key 'role'"),
        ("a.jsonl", '{"prompt": "a", "model": "scriptd/m"}', "line 1: .*Did you mean 'scripted'"),
        ("a.jsonl", "", "has no rows"),
        ("a.csv", 'prompt,temperature\n"a\nb",1\nc,warm\n', "line 4: Parameter temperature"),
        ("a.csv", "prompt,stop\na,['END]\n", "line 2: its stop list cannot be read"),
        ("a.csv", "id,prompt\n1,a\n2,b, and c\n", "line 3: .* has 3 cells, and the header 2"),
        ("a.csv", 'id,prompt\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("a.csv", "id,kind\n1,prompt\n2,a\n", "line 1: expected a header with a prompt column"),
        ("a.csv", "prompt,Prompt\na,b\n", "line 1: two columns have the same name"),
        ("a.csv", "prompt\na\nCafé\n".encode("cp1252"), "line 3 is not UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_row_is_named_by_line_before_anything_is_sent(
    kernel, asked, name, content, complaint
):
    with pytest.raises(BatchError, match=complaint):
        run(kernel, name, content)
    assert asked() == []
    assert not Path("out.jsonl").exists()


def test_a_long_cell_keeps_its_lines_and_indentation(kernel, asked):
    prompt = "    indented\u2028\n" + "x" * 200_000
    run(kernel, "a.csv", f'prompt\n"{prompt}"\n')
    assert asked() == [prompt]


def test_a_rows_options_override_the_batchs_and_other_fields_are_reported(kernel, model):
    content = "prompt,system,max_tokens,temprature\na,Be brief,50,1\nb,,,\n"
    summary = run(kernel, "a.csv", content, system="Be kind", max_tokens=99)
    sent = [(r.messages[0].text, r.params.max_tokens) for r in model.requests]
    assert sent == [("Be brief", 50), ("Be kind", 99)]
    assert summary.unsent_fields == ["temprature"]


@pytest.mark.parametrize(
    ("written", "option"),
    [("System", "system"), ("MODEL", "model"), ("Max tokens", "max_tokens"), ("topP", "top_p")],
)
def test_a_name_that_resembles_an_option_stops_the_batch_once(kernel, asked, written, option):
    files = {
        "a.csv": f"prompt,{written}\na,1\nb,2\n",
        "a.jsonl": f'"a"\n{{"prompt": "b", "{written}": 1}}',
    }
    for name, content in files.items():
        with pytest.raises(BatchError, match=f"'{written}'.*exactly {option}.*as data") as caught:
            run(kernel, name, content)
        assert "\n" not in str(caught.value)
    assert asked() == []
    run(kernel, "a.csv", files["a.csv"], template="{prompt}")
    assert asked() == ["a", "b"]


def test_only_the_listed_columns_are_options(kernel, model):
    names = ["timeout", "logprobs", "top_k", "presence_penalty", "user", "tenant", "api_key"]
    names += ["base_url", "output", "extra_headers"]
    summary = run(kernel, "a.csv", f"prompt,{','.join(names)}\na{',1' * len(names)}\n")
    assert (summary.answered, summary.unsent_fields) == (1, names)
    assert model.requests[0].params.given() == {}


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.tsv", "id\tprompt\n1\t{}\n2\t{}\n3\t{}\n"),
        ("a.tsv", "prompt\tid\r\n{}\t1\r\n{}\t2\r\n{}\t3"),
        ("a.tsv", "prompt\n{}\n{}\n{}\n"),
        ("a.csv", "id\tprompt\n1\t{}\n2\t{}\n3\t{}\n"),
    ],
)
@pytest.mark.parametrize("last", ['it is 6"', 'a 6" screen', "no quote"])
def test_a_stray_quote_among_tabs_merges_no_rows(kernel, asked, name, layout, last):
    prompts = ['"Best phone', "meh", last]
    with pytest.raises(BatchError, match=r"line 2: .*--quoting none"):
        run(kernel, name, layout.format(*prompts))
    run(kernel, name, layout.format(*prompts), quoting="none")
    assert asked() == prompts


@pytest.mark.parametrize(
    ("content", "quoting", "prompt"),
    [
        ('id\tprompt\n1\t"a\n""b"""\n', None, 'a\n"b"'),
        ('id\tprompt\n1\t"if a:\n\tb"\n', "csv", "if a:\n\tb"),
        ('"id"\t"prompt"\n"1"\t"if a:\n\tb"\n', None, "if a:\n\tb"),
    ],
)
def test_a_quoted_cell_among_tabs_keeps_its_lines(kernel, asked, content, quoting, prompt):
    run(kernel, "a.tsv", content, quoting=quoting)
    assert asked() == [prompt]


def test_with_a_template_every_field_is_data(kernel, asked, records):
    template = 'Rate the {model}: {Review text}. Answer as {"stars": 3}'
    run(kernel, "a.csv", "model,review text,text\nCivic,Fine {model},mine\n", template=template)
    assert asked() == ['Rate the Civic: Fine {model}. Answer as {"stars": 3}']
    (record,) = records("out.jsonl")
    assert (record["input_model"], record["input_text"]) == ("Civic", "mine")
    assert record["model"] == "scripted/m"


def test_a_template_must_name_fields_that_the_rows_have(kernel):
    with pytest.raises(BatchError, match="line 2: it lacks the field 'a'"):
        run(kernel, "a.jsonl", '{"a": 1}\n{"b": 2}', template="{a}")
    with pytest.raises(BatchError, match="names no field"):
        run(kernel, "a.jsonl", '{"a": 1}', template="Hello")


def test_a_missing_or_unknown_model_is_one_error(kernel):
    with pytest.raises(LLMError, match="no route 'nope'"):
        run(kernel, "a.jsonl", '"a"', model="nope/m")
    with Kernel(discover=False) as bare, pytest.raises(BatchError, match=r"^No model was named"):
        run(bare, "a.jsonl", '"a"')


async def test_the_async_call_records_output_usage_and_tool_calls(write_prompts, records):
    model = ScriptedModel().answers('{"n": 1}').answers("prose").answers(calls=[("t", {})])
    source = write_prompts("a", "b", {"prompt": "c", "tools": [{"name": "t"}]})
    async with AsyncKernel({"model": "scripted/m"}, [model], discover=False) as kernel:
        summary = await complete_file(kernel, source, "out.jsonl", output=dict[str, int])
    good, bad, calling = records("out.jsonl")
    assert (good["output"], good["input_tokens"], good["cost"]) == ({"n": 1}, 11, None)
    assert (bad["error_code"], bad["text"], bad["output"]) == ("invalid_output", "prose", None)
    assert calling["tool_calls"] == [{"id": "call_3_0", "name": "t", "arguments": {}}]
    assert (summary.input_tokens, summary.unpriced, summary.failed) == (33, 3, 1)


@pytest.mark.parametrize(
    "name", ["Price (€)", "user.name", "2024", "#", "नाम", "cafe\u0301", "Why, or why not?", " a "]
)
def test_a_template_takes_any_column_name_and_never_sends_a_misspelt_one(kernel, asked, name):
    content = f'id,"{name}"\n1,x\n'
    with pytest.raises(BatchError, match="expected a header"):
        run(kernel, "a.csv", content, template=f"{{id}} {{{name}!}}")
    run(kernel, "a.csv", content, template=f"{{id}} {{{name}}}")
    assert asked() == ["1 x"]


def test_json_and_doubled_braces_in_a_template_name_no_field(kernel, asked):
    run(kernel, "a.jsonl", '{"a": 1}', template='{ "n": {a}, "m": {"k": {...}}} {} {{x, y}}')
    assert asked() == ['{ "n": 1, "m": {"k": {...}}} {} {x, y}']


def test_doubled_braces_may_hold_fields_and_each_other(kernel, asked):
    run(kernel, "a.jsonl", '{"a": 1}', template='{{"n": {a}, "m": {{"k": {a}}}}} {{{a}}}')
    assert asked() == ['{"n": 1, "m": {"k": 1}} {1}']


def test_a_stop_cell_holds_one_text_or_a_list(kernel, model):
    cells = ['["END", "\\n"]', "['END', '\\n']", "[END]", "[]"]
    run(kernel, "a.tsv", "prompt\tstop\n" + "".join(f"a\t{cell}\n" for cell in cells))
    stops = [request.params.stop for request in model.requests]
    assert stops == [("END", "\n"), ("END", "\n"), ("[END]",), None]


def test_a_task_is_a_model_and_every_billed_attempt_counts(records):
    model = ScriptedModel().answers("prose").answers("7")  # a row that is repaired
    model.answers("prose").fails("invalid_request")  # and one that fails while being repaired
    settings = {
        "scripted": {"models": {"m": {"schema": True, "price": {"input": 1000, "output": 2000}}}},
        "router": {"tasks": {"count": {"models": ["scripted/m"]}}},
    }
    rows = '"a"\n{"prompt": "b", "model": "task/count"}'
    with Kernel(settings, [model, Router, Structured, Tokens], discover=False) as kernel:
        summary = run(kernel, "a.jsonl", rows, model="task/count", output=int, concurrency=1)
    billed = [(r["input_tokens"], r["cost"], r["error_code"]) for r in records("out.jsonl")]
    assert billed == [(22, 0.05, None), (11, 0.025, "invalid_request")]
    assert (summary.input_tokens, summary.output_tokens) == (33, 21)
    assert summary.cost == pytest.approx(0.075)


def test_a_cost_that_is_an_estimate_is_marked(kernel, model, records):
    model.answers("Li", "ma", cut_after=1).answers("Quito")
    run(kernel, "a.jsonl", '"a"\n"b"\n"c"', concurrency=1)
    marked = [(r["error_code"], r["cost_estimated"]) for r in records("out.jsonl")]
    assert marked == [(None, None), ("truncated", True), (None, None)]
