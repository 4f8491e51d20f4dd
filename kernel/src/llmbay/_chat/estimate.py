"""Estimate what an attempt is billed for, when it ended before the server's counts came."""

import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from .._core.errors import LLMError
from .._core.results import Spent, Usage
from .._tools.calls import ToolCall
from .blocks import Document, Image, Text, ToolResult
from .request import Request

_BYTES_IN_A_TOKEN = 4
_TOKENS_IN_MEDIA: dict[type, int] = {Image: 1000, Document: 3000}
_TOKENS_AROUND_A_MESSAGE = 4
_AFTER_THE_MODEL_BEGAN = ("truncated", "timeout", "invalid_output")


def estimated_spending(
    request: Request, counted: list[Usage], written: list[str], failure: Exception | None
) -> Spent | None:
    """None if the attempt was free: it was turned away, or never reached the server."""
    if failure and not written and not _model_began(failure):
        return None
    prompt = sum(counted, Usage(0, 0)) if counted else Usage(_in_prompt(request), 0)
    output = max(prompt.output_tokens, math.ceil(sum(map(_in_text, written))))
    usage = replace(prompt, output_tokens=output, reported_cost=None, estimated=True)
    return Spent(request.model, usage)


def _in_prompt(request: Request) -> int:
    sent = sum(_TOKENS_AROUND_A_MESSAGE + _in_blocks(m.blocks) for m in request.messages)
    for tool in request.tools:
        sent += _in_text(f"{tool.name} {tool.description}")
        sent += len(msgspec.json.encode(tool.parameters)) / _BYTES_IN_A_TOKEN
    return math.ceil(sent)


def _model_began(failure: Exception) -> bool:
    """Nothing shows of an answer that is asked for as one body, however much was written."""
    if not isinstance(failure, LLMError) or failure.status == 408 or not failure.reached_server:
        return False
    return failure.code in _AFTER_THE_MODEL_BEGAN


def _in_blocks(blocks: Iterable[object]) -> float:
    tokens = 0.0
    for block in blocks:
        if isinstance(block, Text):
            tokens += _in_text(block.text)
        elif isinstance(block, ToolCall):
            tokens += _in_text(block.name + block.raw)
        elif isinstance(block, ToolResult):
            tokens += _in_blocks(block.content)
        else:
            tokens += _TOKENS_IN_MEDIA.get(type(block), 0)
    return tokens


def _in_text(text: str) -> float:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return size / _BYTES_IN_A_TOKEN
