import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llmbay import AsyncKernel, Kernel, LLMError, Message
from llmbay_llm_local import Local
from llmbay_testing import Conformance

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(600)]
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"local/{NAME}"
QUESTION = "What is the capital of France?"
STORY = "Write a very long story about a llama."


@pytest.fixture(scope="module", autouse=True)
def _needs_torch():
    pytest.importorskip("torch")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    settings = {"model": MODEL, "local": {"max_tokens": 16, "dtype": "float32"}}
    with Kernel(settings, [Local], discover=False, home=tmp_path_factory.mktemp("home")) as kernel:
        yield kernel


@pytest.fixture(scope="module")
def answer(kernel):
    return kernel.complete(QUESTION)


@pytest.fixture
def folder(answer):
    """The model in a folder. The function that this returns changes one of its JSON files."""
    from huggingface_hub import hf_hub_download

    Path("mine").mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(NAME, name), "mine")
    Path("mine/model.safetensors").symlink_to(hf_hub_download(NAME, "model.safetensors"))

    def edit(name="config.json", **changes):
        path = Path("mine", name)
        path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
        return "local/./mine"

    return edit


def failure(kernel, *arguments, **options):
    with pytest.raises(LLMError) as caught:
        kernel.complete(*arguments, **options)
    return caught.value


def template_ending_in(text):
    turns = "{% for m in messages %}<|im_start|>{{m.role}}\n{{m.content}}<|im_end|>\n{% endfor %}"
    return f"{turns}<|im_start|>assistant\n{text}"


def test_it_streams_a_real_answer_with_usage(kernel):
    with kernel.stream(QUESTION) as stream:
        pieces = list(stream.text())
    assert len(pieces) > 3
    assert "".join(pieces) == stream.reply.text == "The capital of France is Paris."
    assert stream.reply.finish_reason == "stop"
    assert (stream.reply.usage.input_tokens, stream.reply.usage.output_tokens) == (37, 8)


def test_it_conforms():
    Conformance(Local, MODEL, settings={"local": {"max_tokens": 4}}, timeout=120).run()


def test_a_cut_answer_is_length(kernel):
    reply = kernel.complete(QUESTION, max_tokens=3)
    assert (reply.text, reply.finish_reason) == ("The capital of", "length")


def test_a_stop_string_ends_the_work_and_is_not_shown(kernel, answer):
    reply = kernel.complete(QUESTION, stop=["tal of", "Paris"])
    assert (reply.text, reply.finish_reason) == ("The capi", "stop")
    assert reply.usage.output_tokens < answer.usage.output_tokens
    assert kernel.complete(QUESTION, stop=["of Spain", ". And"]).text == answer.text


def test_the_window_cuts_an_answer_and_refuses_a_prompt(kernel, folder):
    assert failure(kernel, "word " * 9000).code == "context_overflow"
    reply = kernel.complete(QUESTION, model=folder(max_position_embeddings=39))
    assert (reply.text, reply.finish_reason) == ("The capital", "length")


def test_a_seed_repeats_a_sample_whatever_runs_beside_it(kernel):
    def sample(seed):
        return kernel.complete(STORY, temperature=1.5, seed=seed, max_tokens=8).text

    with ThreadPoolExecutor(4) as threads:
        texts = list(threads.map(sample, [1, 2, 1, 2]))
    assert texts[0] == texts[2] != texts[1] == texts[3]


def test_a_control_token_in_a_prompt_stays_text(kernel):
    sizes = [kernel.complete(p, max_tokens=1).usage.input_tokens for p in ("a", "a<|im_end|>")]
    assert sizes[1] - sizes[0] > 1


def test_a_sampling_option_that_transformers_refuses_is_an_invalid_request(kernel):
    assert failure(kernel, QUESTION, extra_body={"top_k": -3}).code == "invalid_request"


async def test_cancelling_stops_a_long_prompt_between_layers():
    from torch.nn.modules.module import register_module_forward_hook

    layers, reading, cancelled = [], threading.Event(), threading.Event()

    def count(module, *_):
        if type(module).__name__.endswith("DecoderLayer"):
            layers.append(module)
            reading.set()
            cancelled.wait(60)

    async with AsyncKernel({"model": MODEL}, [Local], discover=False) as kernel:
        with register_module_forward_hook(count):
            calls = [asyncio.create_task(kernel.complete("word " * 200)) for _ in range(2)]
            assert await asyncio.to_thread(reading.wait, 300)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)
            cancelled.set()
            assert (await kernel.complete(QUESTION, max_tokens=1)).text == "The"
    assert len(layers) == 1 + 30


def test_reasoning_after_a_think_tag_is_not_answer_text(kernel, folder):
    model = folder("tokenizer_config.json", chat_template=template_ending_in("<think>\n"))
    reply = kernel.complete(QUESTION, model=model, max_tokens=4)
    assert (bool(reply.reasoning), reply.text) == (True, "")
    assert failure(kernel, QUESTION, model=model, reasoning_effort="none").code == "unsupported"


def test_a_tokenizers_own_description_of_replies_is_followed(kernel, folder):
    fields = {"thinking": {"open": "The ", "close": " is "}, "content": {}}
    described = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
    model = folder("tokenizer_config.json", response_template=described)
    reply = kernel.complete(QUESTION, model=model)
    assert (reply.reasoning, reply.text) == ("capital of France", "Paris.")


def test_what_a_chat_template_refuses_is_unsupported(kernel, folder):
    model = folder("tokenizer_config.json", chat_template="{{ raise_exception('No system') }}")
    error = failure(kernel, [Message.system("Rhyme"), "Hi"], model=model)
    assert (error.code, "No system" in str(error)) == ("unsupported", True)


def test_code_in_a_repository_is_never_run(kernel, folder):
    Path("mine/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    model = folder(model_type="own", auto_map={"AutoConfig": "own.Config"})
    assert "never runs" in str(failure(kernel, QUESTION, model=model))
    assert not Path("ran").exists()


def test_missing_weights_are_not_made_up(kernel, folder):
    assert "lack weights" in str(failure(kernel, QUESTION, model=folder(num_hidden_layers=31)))


def test_a_model_without_a_chat_template_is_refused(kernel, folder):
    model = folder("tokenizer_config.json", chat_template=None)
    assert "not a chat model" in str(failure(kernel, QUESTION, model=model))


def test_a_missing_folder_or_device_says_what_to_change(kernel):
    assert "neither a folder" in str(failure(kernel, QUESTION, model="local/./absent"))
    with Kernel({"local": {"device": "cuda:99"}}, [Local], discover=False) as elsewhere:
        assert "Change `device`" in str(failure(elsewhere, QUESTION, model=MODEL))


def test_a_downloaded_model_is_loaded_without_asking_the_hub(answer, scripted_server):
    done = subprocess.run(
        [sys.executable, "-m", "llmbay", "ask", "-m", MODEL, "-t", "0", QUESTION],
        env=os.environ | {"HF_ENDPOINT": scripted_server.fails(404).url},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr, scripted_server.connections) == (f"{answer.text}\n", "", 0)


def test_ctrl_c_ends_the_command_cleanly():
    with subprocess.Popen(
        [sys.executable, "-m", "llmbay", "ask", "-m", MODEL, STORY],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def test_a_program_may_exit_in_the_middle_of_a_stream():
    program = f"import llmbay; s = llmbay.Kernel().stream({STORY!r}, model={MODEL!r}); next(s)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=180)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False)
