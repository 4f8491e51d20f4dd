"""Notice that a server dropped part of the prompt, from how few tokens it counted."""

import re
from collections.abc import Iterable

from ..._core.errors import LLMError
from ..blocks import Text, ToolResult
from ..reply import Reply
from ..request import Request

_OLLAMAS_PORT = ":11434"
# No vocabulary has many tokens longer than a word, or than three Chinese or Japanese characters.
_WORD = r"[\u3040-\u9fff]{1,3}|[^\s!-/:-@\[-`{-~\u2000-\u9fff]{1,16}"
_FEWEST_TOKENS_IN_A_WORD = 0.8
_SMALLEST_WINDOW = 512  # tokens


def refuse_cut_prompt(request: Request, reply: Reply) -> None:
    route = request.route
    cuts = route.facts(request.model_id).cuts_prompts
    if cuts is None:
        cuts = (route.origin or "").endswith(_OLLAMAS_PORT)
    if not (cuts and reply.usage and (counted := reply.usage.input_tokens)):
        return
    words = sum(_words(message.blocks) for message in request.messages)
    if words * _FEWEST_TOKENS_IN_A_WORD > max(counted, _SMALLEST_WINDOW):
        raise LLMError(
            f"{request.model} read {counted:,} tokens of a prompt of {words:,} words, so its "
            "server cut the prompt. Give the server a larger window (for Ollama, with "
            "OLLAMA_CONTEXT_LENGTH), or set the model's context_window and fit the prompt to it.",
            code="context_overflow",
        )


def _words(blocks: Iterable[object]) -> int:
    """Only what every template shows to the model is counted, so reasoning and tools are not."""
    words = 0
    for block in blocks:
        if isinstance(block, Text):
            words += len(re.findall(_WORD, block.text))
        elif isinstance(block, ToolResult):
            words += _words(block.content)
    return words
