"""Many processes: multiprocessing with each start method, and the Dask example."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from llmbay import Kernel, LLMError, Request, Tool
from llmbay_batch import Prompt, complete_many
from llmbay_testing import Answer, Failure

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_batch.py"
WORKERS = """
import json, multiprocessing, sys
from llmbay import Kernel, LLMError
from llmbay_batch import complete_many

kernel = Kernel(json.loads(sys.argv[2]))

def answer(prompts):
    return list(complete_many(kernel, prompts))

if __name__ == "__main__":
    texts = [kernel.complete("before").text]  # leaves a connection open for a fork to inherit
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        chunks = [[f"p{n}", f"q{n}"] for n in range(10)]
        texts += [r.reply.text for results in pool.map(answer, chunks, 1) for r in results]
        texts.append(pool.apply(kernel.complete, ["sent along"]).text)
        try:
            pool.apply(kernel.complete, ["bad"])
        except LLMError as error:
            texts.append(f"{error.code} {error.status}")
    print(json.dumps([*texts, kernel.complete("after").text]))
"""


@pytest.fixture
def server(scripted_server):
    def echo(request):
        prompt = request.body["messages"][-1]["content"]
        return Failure(400) if prompt == "bad" else Answer([prompt.upper()])

    return scripted_server.responds(echo)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_kernel_at_module_level_serves_a_pool(server, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"This platform has no {method}.")
    settings = {"model": "r/m", "openai": {"routes": {"r": {"base_url": f"{server.url}/v1"}}}}
    Path("workers.py").write_text(WORKERS)
    command = [sys.executable, "workers.py", method, json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.stderr == ""
    answers = [f"{letter}{n}" for n in range(10) for letter in "PQ"]
    assert json.loads(done.stdout) == [
        *("BEFORE", *answers, "SENT ALONG", "invalid_request 400", "AFTER")
    ]


def test_requests_results_and_errors_survive_pickling(scripted_model):
    request = Request.build(
        Kernel().host, "a", model="r/m", tools=[Tool("t")], output=list[int], temperature=0
    )
    copy = pickle.loads(pickle.dumps(request))
    assert (copy.messages, copy.params) == (request.messages, request.params)
    assert (copy.tools[0].name, copy.output.schema) == ("t", request.output.schema)

    scripted_model.answers("[1]").answers("prose")
    with Kernel({"model": "scripted/m"}, [scripted_model], discover=False) as kernel:
        results = list(complete_many(kernel, [Prompt("a", seed=1), "b"], output=list[int]))
    good, bad = pickle.loads(pickle.dumps(results))
    assert (good.reply, good.prompt.options) == (results[0].reply, {"seed": 1})
    assert isinstance(bad.error, LLMError)
    assert (bad.error.code, bad.error.reply.text) == ("invalid_output", "prose")


@pytest.mark.redis
def test_the_dask_example_keeps_four_workers_under_one_limit(server, redis_url):
    prompts, per_second = [f"p{n}" for n in range(160)], 20
    Path("prompts.txt").write_text("\n".join([*prompts, "bad"]))
    command = [sys.executable, EXAMPLE, "prompts.txt", "--base-url", f"{server.url}/v1"]
    command += ["--model", "m", "--redis-url", redis_url]
    command += ["--requests-per-minute", str(60 * per_second)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert done.returncode == 1, done.stderr
    *answered, failed = map(json.loads, done.stdout.splitlines())
    assert answered == [{"prompt": prompt, "text": prompt.upper()} for prompt in prompts]
    assert "scripted failure" in failed["error"]

    # With a limit each, four workers would send 240 in three seconds.
    times = [request.time for request in server.requests]
    busiest = max(sum(start <= time < start + 3 for time in times) for start in times)
    assert busiest <= 4 * per_second
