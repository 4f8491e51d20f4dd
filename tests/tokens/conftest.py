import json

import pytest
import tiktoken

from llmbay import Kernel, Message, ToolCall
from llmbay_tokens import Tokens

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


@pytest.fixture(autouse=True)
def encodings_asked_for(monkeypatch):
    """Every tiktoken encoding has one token for each byte here, so none is downloaded."""
    asked = []

    def get_encoding(name):
        asked.append(name)
        ranks = {bytes([byte]): byte for byte in range(256)}
        special = {"<|endoftext|>": 256}
        return tiktoken.Encoding(
            name, pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=special
        )

    monkeypatch.setattr(tiktoken, "get_encoding", get_encoding)
    return asked


@pytest.fixture
def byte_tokenizer(tmp_path):
    """Writes a tokenizer with one token for each byte and two special ones."""
    # The characters that stand for bytes in a byte-level vocabulary.
    alphabet = [chr(n) for n in [*range(33, 127), *range(161, 173), *range(174, 324)]]

    def write(template=CHATML, **more):
        folder = tmp_path / f"tokenizer-{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        splitter = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        vocab = {letter: i for i, letter in enumerate(alphabet)}
        described = {
            "version": "1.0",
            "added_tokens": [
                {"id": 256 + i, "content": token, "special": True, **flags}
                for i, token in enumerate(["<|start|>", "<|end|>"])
            ],
            "pre_tokenizer": splitter,
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
        }
        (folder / "tokenizer.json").write_text(json.dumps(described | more))
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        return str(folder)

    return write


@pytest.fixture
def records():
    class Observer(list):
        def llmbay_record(self, record):
            self.append(record)

        def of(self, kind):
            return [record for record in self if record.kind == kind]

    return Observer()


@pytest.fixture
def kernel_with(scripted_model, records):
    """A kernel whose default model has these facts."""

    def make(model_id="m", tokens=None, kind=Kernel, **facts):
        settings = {
            "model": f"scripted/{model_id}",
            "scripted": {"models": {model_id: facts}},
            "tokens": tokens,
        }
        return kind(settings, [scripted_model, Tokens, records], discover=False)

    return make


@pytest.fixture
def chat():
    def make(exchanges):
        history = [Message.system("Be brief."), Message.user("Plan my trip to Peru.")]
        for n in range(exchanges):
            history.append(Message.assistant(f"Answer {n}. " + "Lima lies on the coast. " * 10))
            history.append(Message.user(f"Question {n}. " + "And what comes next? " * 5))
        return history

    return make


@pytest.fixture
def agent_run():
    def make(steps, lines=400):
        history = [Message.system("Be brief."), Message.user("Mend the build.")]
        for step in range(steps):
            log = [f"compiled unit {n} of step {step}" for n in range(lines)]
            log[lines // 2] = f"ERROR: no space left in step {step}"
            call = ToolCall(f"call_{step}", "run")
            history += [Message.assistant(call), Message.tool_result(call, "\n".join(log))]
        return history

    return make
