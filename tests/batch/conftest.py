import csv
import json
from pathlib import Path

import pytest

from llmbay import Kernel, LLMError
from llmbay_testing import Answer, ScriptedModel
from llmbay_tokens import Tokens


@pytest.fixture
def failing():
    """The prompts that the model refuses."""
    return set()


@pytest.fixture
def model(failing):
    """Answers each prompt with the prompt in capitals."""

    def echo(request):
        prompt = request.messages[-1].text
        return (
            LLMError("Not this one.", "server") if prompt in failing else Answer([prompt.upper()])
        )

    return ScriptedModel().responds(echo)


@pytest.fixture
def kernel(model):
    priced = {"models": {"m": {"price": {"input": 1000, "output": 2000}}}}
    settings = {"model": "scripted/m", "scripted": priced}
    with Kernel(settings, [model, Tokens], discover=False) as kernel:
        yield kernel


@pytest.fixture
def asked(model):
    """The prompts sent since it was last called."""

    def take():
        prompts = [request.messages[-1].text for request in model.requests]
        model.requests.clear()
        return prompts

    return take


@pytest.fixture
def write_prompts():
    def write(*rows):
        objects = [{"prompt": row} if isinstance(row, str) else row for row in rows]
        Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in objects))
        return "in.jsonl"

    return write


@pytest.fixture
def records():
    def read(name):
        with open(name, encoding="utf-8-sig", newline="") as file:
            if name.endswith(".jsonl"):
                return [json.loads(line) for line in file]
            return list(csv.DictReader(file, delimiter="," if name.endswith(".csv") else "\t"))

    return read
