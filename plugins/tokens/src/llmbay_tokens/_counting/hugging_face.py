"""Count with a `tokenizer.json` and its chat template, from a folder or the Hugging Face hub.

No code from the repository runs: the template is rendered in Jinja's sandbox.
"""

import json
import re
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

lazy import jinja2
lazy from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
lazy from huggingface_hub.errors import RemoteEntryNotFoundError
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment
lazy from tokenizers import Tokenizer

from llmbay import Message, Opaque, Reasoning, Request, Text, Tool, ToolCall, ToolResult

from .counter import Vocabulary, block_types, why_layout_varies
from .declarations import as_function

_FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_ONE_DAY = 86_400  # seconds
_BREAK = "\uffff"  # This non-character splits a special token's text, so that it counts as text.
_SAMPLE = [Message.user("a"), Message.assistant("a"), Message.user("a")]


def download(repository: str) -> Path:
    """The repository's `tokenizer.json`, with the other files beside it."""
    found = [try_to_load_from_cache(repository, name) for name in _FILES]
    if isinstance(found[0], str) and None not in found:
        return Path(found[0])
    # Mirrors advise a timeout of decades, which overflows when the hub's client opens a connection.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _ONE_DAY)
    for name in _FILES[1:]:
        try:
            hf_hub_download(repository, name)
        except RemoteEntryNotFoundError:
            continue
        except OSError as error:
            # A mirror's 404 lacks the header by which the client knows a missing file.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                continue
            if not isinstance(found[0], str):  # A tokenizer.json in the cache is enough.
                raise
    return Path(hf_hub_download(repository, _FILES[0]))


class HuggingFace(Vocabulary):
    per_message, per_call, per_result = 6, 20, 10

    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        self._encode, special = _load_tokenizer(file)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        config_file, template_file = (file.with_name(name) for name in _FILES[1:])
        config = json.loads(config_file.read_bytes()) if config_file.exists() else {}
        source = config.get("chat_template") or ""
        if template_file.exists():
            source = template_file.read_text("utf-8-sig")
        elif isinstance(source, list):
            source = next(item["template"] for item in source if item["name"] == "default")
        self._template = _compile(source, config) if source else None
        self._takes_tools = "tools" in source
        short, long = (
            self._rendered(_SAMPLE[:1], ()),
            self._rendered(_SAMPLE, ()),
        )
        if short and long:
            self.per_message = max(1, long - short) // 2 + 1

    def encode(self, text: str) -> int:
        return sum(map(self._encode, text.split(_BREAK)))

    def text(self, text: str) -> int:
        return super().text(self._as_text(text))

    def _as_text(self, text: str) -> str:
        def broken(token: re.Match[str]) -> str:
            # The break goes before the first word, where a tokenizer would split text anyway.
            word = re.search(r"(?<=.)\b", token[0][:-1])
            at = word.start() if word else 1
            return token[0][:at] + _BREAK + token[0][at:]

        return self._special.sub(broken, text)

    def preamble(self, tools: Sequence[Tool]) -> int:
        if (size := self._rendered(_SAMPLE[:1], tools)) is not None:
            return size
        return (self._rendered(_SAMPLE[:1], ()) or 4) + (80 + self.tools(tools) if tools else 0)

    def total(self, request: Request) -> int:
        size = self._rendered(request.messages, request.tools)
        return super().total(request) if size is None else size + self.schema(request)

    def why_inexact(self, request: Request) -> str | None:
        if self._template is None:
            return f"{self.name} has no chat template, so the framing is estimated"
        if reason := why_layout_varies(request):
            return reason
        if any(self._special.search(message.text) for message in request.messages):
            return "special-token text counts as text here, and some servers read it as one token"
        if self._rendered(request.messages, ()) is None:
            return "the chat template refuses these messages, so the framing is estimated"
        return None

    def _rendered(self, messages: Sequence[Message], tools: Sequence[Tool]) -> int | None:
        """The size as the template lays it out; None if it cannot, or would leave things out."""
        found = block_types(messages)
        if self._template is None or not found <= {Text, Reasoning, Opaque, ToolCall, ToolResult}:
            return None
        if (tools or ToolCall in found) and not self._takes_tools:
            return None
        try:
            prompt = self._template.render(
                messages=[entry for message in messages for entry in self._entries(message)],
                tools=[as_function(tool) for tool in tools] or None,
            )
        except Exception:  # a template is a stranger's program, and may raise anything
            return None
        # No token spans a special one, so each stretch can be counted, and remembered, alone.
        starts = [0, *(token.start() for token in self._special.finditer(prompt)), len(prompt)]
        return sum([Vocabulary.text(self, prompt[a:b]) for a, b in pairwise(starts)])

    def _entries(self, message: Message) -> list[dict[str, Any]]:
        key = self.key, "entries"
        if key not in message.memo:
            message.memo[key] = [
                entry | {"content": self._as_text(entry["content"])} for entry in _as_chat(message)
            ]
        entries: list[dict[str, Any]] = message.memo[key]
        return entries


def _as_chat(message: Message) -> list[dict[str, Any]]:
    if results := [block for block in message.blocks if isinstance(block, ToolResult)]:
        return [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in results]
    content = "\n".join(block.text for block in message.blocks if isinstance(block, Text))
    calls = [
        {"id": call.id, "type": "function", "function": _function_call(call)}
        for call in message.tool_calls
    ]
    optional = {"reasoning_content": message.reasoning, "tool_calls": calls}
    return [{"role": message.role, "content": content} | {k: v for k, v in optional.items() if v}]


def _function_call(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.raw if call.error else json.loads(call.raw)}


def _load_tokenizer(file: Path) -> tuple[Callable[[str], int], list[str]]:
    """A function that counts, and the special tokens, longest first."""
    described = json.loads(file.read_bytes())
    # A file may ask for every text to be cut or padded to one length.
    tokenizer: Any = Tokenizer.from_str(
        json.dumps(described | {"truncation": None, "padding": None})
    )
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0
        tokenizer = tokenizer.compile()
    special = [token["content"] for token in described.get("added_tokens", ()) if token["special"]]
    return (
        lambda text: len(tokenizer.encode(text, add_special_tokens=False)),
        sorted(special, key=len, reverse=True),
    )


def _compile(source: str, config: dict[str, Any]) -> jinja2.Template:
    """Compile a chat template with the options and helpers that such templates expect."""

    def raise_exception(message: str) -> None:
        raise ValueError(message)

    def tojson(value: Any, **options: Any) -> str:
        return json.dumps(value, **{"ensure_ascii": False, **options})

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    names = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and token
    }
    names |= {"raise_exception": raise_exception, "strftime_now": time.strftime}
    # `generation` marks the assistant's part for training, and adds nothing to the text.
    source = re.sub(r"({%-?\s*(?:end)?)generation(?=\s*-?%})", r"\1with", source)
    return environment.from_string(source, names | {"add_generation_prompt": True})
