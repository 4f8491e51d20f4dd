import http.server
import json
import os
import socket
import struct
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import tiktoken

from llmbay import Document, Image, LLMError, Message, Request, Tool, ToolCall, Usage
from llmbay_tokens import Fitting, count, count_text, estimate

WEATHER = Tool("weather", "Forecast", {"type": "object", "properties": {"city": {"enum": ["a"]}}})
PROSE = "The river runs past the old mill and down to the sea. " * 40


def png(width, height):
    return Image.load(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"...")


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_a_chat_template_gives_an_exact_count(kernel_with, byte_tokenizer):
    counted = count(kernel_with(tokenizer=byte_tokenizer()), "héllo", system="Hi")
    assert counted.exact
    assert counted.tokens == 5 + len("system\nHiuser\nhélloassistant\n".encode())


@pytest.mark.parametrize(("model", "framing"), [("gpt-4o", 7), ("gpt-5.5", 6)])
def test_openai_models_count_with_tiktoken(kernel_with, model, framing):
    counted = count(kernel_with(model), "hello")
    assert (counted.tokens, counted.exact, counted.tokenizer) == (5 + framing, True, "o200k_base")


def test_a_model_newer_than_tiktoken_is_not_called_exact(kernel_with):
    counted = count(kernel_with("gpt-6-sol"), "hello")
    assert (counted.tokenizer, counted.exact) == ("o200k_base", False)


@pytest.mark.parametrize("counter", ["estimate", "o200k_base", "template", "template with tools"])
def test_everything_that_is_sent_counts(kernel_with, byte_tokenizer, counter):
    with_tools = "{{ tools | tojson }}{% for m in messages %}<|start|>{{ m | tojson }}{% endfor %}"
    named = {"template": byte_tokenizer(), "template with tools": byte_tokenizer(with_tools)}
    kernel = kernel_with(tokenizer=named.get(counter, counter))
    call = ToolCall("1", "weather", json.dumps({"city": PROSE}))
    plain = count(kernel, "Hi").tokens
    assert count(kernel, "Hi", system=PROSE).tokens > plain + 400
    for more, at_least in [
        (count(kernel, "Hi", tools=[WEATHER]), 30),
        (count(kernel, "Hi", output=list[int]), 30),
        (count(kernel, Message.user("Hi", png(1024, 1024))), 765),
        (count(kernel, Message.user("Hi", Document.load(b"%PDF-" + b"/Type /Page " * 3))), 4500),
        (count(kernel, ["Hi", Message.assistant(call), Message.tool_result(call, PROSE)]), 800),
    ]:
        assert more.tokens >= plain + at_least
        assert not more.exact
        assert more.reason


def test_an_image_counts_by_its_pixels_and_a_broken_one_still_counts(kernel_with):
    broken = [Image.load(b"\xff\xd8\xff"), Image("data:image/png;base64,A")]
    small, large, *unseen = (
        count(kernel_with(), Message.user(image)).tokens
        for image in (png(64, 64), png(1500, 1500), *broken)
    )
    assert small < 300 < 3000 < large
    assert min(unseen) > 1600


@pytest.mark.parametrize("notes", [0, 5])
def test_a_photographs_size_is_found_however_far_in_it_stands(kernel_with, notes):
    note, frame = b"\xff\xe1\xff\xff" + bytes(65533), b"\xff\xc0\0\x11\x08\0\x40\0\x40"
    photograph = Image.load(b"\xff\xd8" + note * notes + frame + bytes(300_000))
    kernel = kernel_with()
    assert count(kernel, Message.user(photograph)) == count(kernel, Message.user(png(64, 64)))


# Each text with its real counts under DeepSeek's vocabulary and SmolLM2's.
DENSE = [
    ("臺灣鬱鬱蔥蔥，憂鬱的龜壽與鸚鵡飛過灣邊。" * 20, 460, 1040),
    ("檔案 %s 無法讀取：權限遭拒\n" * 20, 260, 520),
    ("x0, y0 = 0x1F3A, 0.70710678  # dx/dt\n" * 20, 500, 620),
    ("from m.a.io import rd, wr, mk_fs\nrd.op.ch(wr.to.fd, k=v)\n" * 20, 500, 640),
    (json.dumps([{"id": n**7, "lat": n / 7} for n in range(50)]), 1008, 1727),
    (json.dumps({"a": {"b": [[n % 9, None] for n in range(50)]}}, indent=2), 516, 467),
]


@pytest.mark.parametrize(("text", "deepseek", "smol"), DENSE, ids=range(len(DENSE)))
def test_the_estimate_is_not_below_the_real_count(kernel_with, text, deepseek, smol):
    for model, real in [("deepseek-flash", deepseek), ("smol", smol)]:
        assert real <= count_text(kernel_with(model), text).tokens < 2.5 * real


def test_special_token_text_counts_as_text(kernel_with, byte_tokenizer):
    kernel = kernel_with(tokenizer=byte_tokenizer())
    assert count(kernel, "<|end|>").tokens == count(kernel, "1234567").tokens
    assert count_text(kernel, "<|endoftext|>", tokenizer="o200k_base").tokens == 13


def test_a_tokenizer_that_truncates_is_not_allowed_to(kernel_with, byte_tokenizer):
    cut = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    assert count_text(kernel_with(tokenizer=byte_tokenizer(truncation=cut)), "a" * 99).tokens == 99


@pytest.mark.parametrize("template", [None, "{{ raise_exception('no') }}", "{{ ''.__class__.a }}"])
def test_without_a_working_template_the_framing_is_estimated(kernel_with, byte_tokenizer, template):
    counted = count(kernel_with(tokenizer=byte_tokenizer(template)), "a" * 100)
    assert 100 < counted.tokens < 120
    assert "template" in counted.reason


def test_two_models_compare_on_one_tokenizer(kernel_with, byte_tokenizer):
    kernel, shared = kernel_with(), byte_tokenizer()
    models = "scripted/claude-opus-5", "scripted/gpt-4o"
    assert len({count(kernel, PROSE, model=model).tokens for model in models}) == 2
    assert len({count(kernel, PROSE, model=m, tokenizer=shared).tokens for m in models}) == 1


def test_an_unchanged_message_is_not_tokenized_twice(kernel_with, monkeypatch):
    read, encode = [], tiktoken.Encoding.encode_ordinary
    monkeypatch.setattr(
        tiktoken.Encoding, "encode_ordinary", lambda self, t: read.append(t) or encode(self, t)
    )
    kernel = kernel_with("gpt-4o")
    count(kernel, ["one", "two"])
    count(kernel, ["one", "two", "three"])
    assert read == ["one", "two", "three"]


def test_estimates_and_calls_far_from_the_window_load_nothing(kernel_with, encodings_asked_for):
    kernel = kernel_with("gpt-4o", context_window=100_000)
    assert estimate(Request((Message.user(PROSE),), model="scripted/gpt-4o")) > len(PROSE.split())
    kernel.complete(PROSE, context=[Fitting()])
    assert encodings_asked_for == []


def test_a_failed_download_gives_an_estimate_and_is_not_repeated(kernel_with, records, monkeypatch):
    tries = []

    def offline(name):
        tries.append(name)
        raise ConnectionError

    monkeypatch.setattr(tiktoken, "get_encoding", offline)
    kernel = kernel_with("gpt-4o")
    for _ in range(2):
        counted = count(kernel, PROSE)
        assert (counted.exact, counted.tokenizer) == (False, "estimate")
        assert "could not be fetched" in counted.reason
    assert len(tries) == len(records.of("tokenizer")) == 1


def test_nothing_heavy_is_imported_early_and_a_silent_hub_hangs_nobody(tmp_path):
    code = """
        import json, sys
        from llmbay import Kernel
        from llmbay_testing import ScriptedModel
        from llmbay_tokens import Tokens, count

        settings = {"model": "scripted/m", "tokens": {"download_timeout": 0.3}}
        kernel = Kernel(settings, [ScriptedModel(), Tokens], discover=False)
        kernel.complete("Hi"), count(kernel, "Hi")
        heavy = {"tiktoken", "tokenizers", "huggingface_hub", "jinja2", "genai_prices"}
        early = sorted(heavy & sys.modules.keys())
        print(json.dumps([early, count(kernel, "Hi", tokenizer="some/model").reason]))
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = f"http://127.0.0.1:{silent.getsockname()[1]}"
        early, reason = run_python(code, HF_ENDPOINT=hub, HF_HOME=str(tmp_path), HF_HUB_OFFLINE="0")
    assert early == []
    assert "has not arrived within 0.3 s" in reason


def test_a_mirrors_endless_timeout_does_not_stop_a_download(tmp_path, byte_tokenizer):
    tokenizer = Path(byte_tokenizer(), "tokenizer.json").read_bytes()

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith("/tokenizer.json") else 404)
            self.send_header("x-repo-commit", "0" * 40)
            self.send_header("etag", "1")
            self.send_header("content-length", str(len(tokenizer)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(tokenizer)

    code = """
        import json
        from llmbay import Kernel
        from llmbay_tokens import count_text

        counted = count_text(Kernel(), "Hi", model="openai/m", tokenizer="some/model")
        print(json.dumps([counted.tokens, counted.exact]))
    """
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01], daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_HOME": str(tmp_path)}
        counted = run_python(code, **hub, HF_HUB_OFFLINE="0", HF_HUB_ETAG_TIMEOUT="1500000000")
        mirror.shutdown()
    assert counted == [2, True]


def test_naming_a_tokenizer_without_the_extra_names_the_extra(kernel_with, monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(LLMError, match=r"\.\[tokenizers\]"):
        count(kernel_with(tokenizer="o200k_base"), "Hi")
    assert ".[tokenizers]" in count(kernel_with("gpt-4o"), "Hi").reason


@pytest.mark.parametrize("name", ["./absent", "o999k_base"])
def test_a_tokenizer_that_cannot_exist_is_refused(kernel_with, name):
    with pytest.raises(LLMError, match="cannot be used"):
        count(kernel_with(tokenizer=name), "Hi")


@pytest.mark.parametrize(("factor", "settles_at"), [(1.5, 1.53), (0.65, 0.74)])
def test_the_servers_usage_corrects_later_counts(
    kernel_with, scripted_model, records, factor, settles_at
):
    kernel = kernel_with()
    before = count(kernel, PROSE).tokens
    scripted_model.answers("Ok", usage=Usage(int(before * factor), 1))
    for _ in range(5):
        kernel.complete(PROSE)
    assert count(kernel, PROSE).tokens == pytest.approx(before * settles_at, rel=0.02)
    assert count(kernel, PROSE, model="scripted/other").tokens == before
    assert 1 <= len(records.of("token_drift")) <= 2


def test_a_server_that_cuts_the_prompt_is_reported_and_not_believed(
    kernel_with, scripted_model, records
):
    kernel = kernel_with()
    before = count(kernel, PROSE * 20).tokens
    scripted_model.answers("Ok", usage=Usage(512, 1))
    kernel.complete(PROSE * 20)
    assert records.of("input_truncated")[0].data["reported"] == 512
    assert count(kernel, PROSE * 20).tokens == before


def test_a_hidden_system_prompt_does_not_inflate_long_requests(kernel_with, scripted_model):
    kernel, short = kernel_with(), PROSE[:500]
    long_before = count(kernel, PROSE * 50).tokens
    scripted_model.answers("Ok", usage=Usage(count(kernel, short).tokens + 200, 1))
    reported = kernel.complete(short).usage.input_tokens
    assert count(kernel, short).tokens >= reported
    assert count(kernel, PROSE * 50).tokens < long_before + 300
