"""Add up a request's messages, tools and framing. Each message remembers its own size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from llmbay import (
    BaseRequest,
    Block,
    Document,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

from .declarations import as_json, as_typescript
from .estimates import Family, media_tokens, text_tokens

_STATE_CHARACTERS_PER_TOKEN = 5  # encrypted text in base64
_MOST_REMEMBERED_TEXTS = 200_000


class Count(msgspec.Struct, frozen=True):
    """A number of tokens, and how far it can be trusted."""

    tokens: int
    exact: bool
    """Only plain text, counted with the model's own vocabulary and framing, is exact."""
    tokenizer: str
    """The vocabulary that was used, or `estimate`."""
    reason: str | None = None
    """Why it is not exact."""

    def __int__(self) -> int:
        return self.tokens

    def __str__(self) -> str:
        how = f"exact, {self.tokenizer}" if self.exact else f"estimate: {self.reason}"
        return f"{self.tokens:,} tokens ({how})"


class Counter(ABC):
    """Gives sizes that add up, so that `fit` can tell what a cut saves without counting again."""

    name: str
    per_message: int
    per_call: int
    per_result: int

    @abstractmethod
    def text(self, text: str) -> int: ...

    @abstractmethod
    def preamble(self, tools: Sequence[Tool]) -> int:
        """The tokens that a request takes besides its messages."""

    @abstractmethod
    def why_inexact(self, request: Request) -> str | None:
        """Why `total` may differ from the server's figure."""

    @cached_property
    def key(self) -> object:
        """A memo key for this counter. Using the counter itself would keep its vocabulary alive."""
        return object()

    def total(self, request: Request) -> int:
        return self.overhead(request) + sum(self.sizes(request.messages))

    def overhead(self, request: Request) -> int:
        return self.preamble(request.tools) + self.schema(request)

    def schema(self, request: Request) -> int:
        if request.output is None:
            return 0
        if request.pinned and not request.pinned.facts(request.model_id).json_schema:
            return 0  # The kernel has already put the schema among the messages.
        return self.text(request.output.instruction)

    def sizes(self, messages: Iterable[Message]) -> list[int]:
        key = self.key
        return [message.memo.get(key) or self.message(message) for message in messages]

    def message(self, message: Message) -> int:
        size = message.memo[self.key] = self.per_message + sum(map(self.block, message.blocks))
        return size

    def block(self, block: Block) -> int:
        match block:
            case Text():
                return self.text(block.text)
            case Reasoning() | Opaque():
                # The text may be only a summary, while the state holds all the reasoning.
                hidden = len(block.state.data) // _STATE_CHARACTERS_PER_TOKEN if block.state else 0
                return max(hidden, self.text(block.text) if isinstance(block, Reasoning) else 0)
            case ToolCall():
                return self.per_call + self.text(block.name) + self.text(block.raw)
            case ToolResult():
                return self.per_result + sum(map(self.block, block.content))
            case Document() if block.is_text:
                return self.text(block.as_prompt())
        return media_tokens(block)

    def tools(self, tools: Iterable[Tool]) -> int:
        total = 0
        for tool in tools:
            if self.key not in tool.memo:
                tool.memo[self.key] = self.text(self.declaration(tool))
            total += tool.memo[self.key]
        return total

    def declaration(self, tool: Tool) -> str:
        return as_json(tool)


class Vocabulary(Counter):
    """A counter with a real tokenizer, which never reads one text twice."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen: dict[tuple[int, int], int] = {}

    @abstractmethod
    def encode(self, text: str) -> int: ...

    def text(self, text: str) -> int:
        key = hash(text), len(text)
        if (size := self._seen.get(key)) is None:
            if len(self._seen) >= _MOST_REMEMBERED_TEXTS:
                self._seen.clear()
            size = self._seen[key] = self.encode(text)
        return size


@dataclass(eq=False)
class Estimate(Counter):
    family: Family
    tool_instructions: int
    """The tokens that the server adds to explain tool calling."""
    allowance: float = 1
    declare: Callable[[Tool], str] = as_json

    name = "estimate"
    per_message, per_call, per_result = 6, 20, 10

    def text(self, text: str) -> int:
        return math.ceil(text_tokens(text, self.family) * self.allowance)

    def declaration(self, tool: Tool) -> str:
        return self.declare(tool)

    def preamble(self, tools: Sequence[Tool]) -> int:
        return 4 + (self.tool_instructions + self.tools(tools) if tools else 0)

    def why_inexact(self, request: Request) -> str:
        return "no vocabulary was used"


_ESTIMATES = {
    # Claude's vocabulary is not published, so it gets an allowance on top of the known ones.
    "claude": Estimate(Family.OPENAI, tool_instructions=550, allowance=1.25),
    "deepseek": Estimate(Family.DEEPSEEK, tool_instructions=300),
    "gpt-": Estimate(Family.OPENAI, tool_instructions=20, declare=as_typescript),
}
_ANY_OTHER = Estimate(Family.ANY, tool_instructions=80)


def estimator(model_id: str) -> Estimate:
    name = model_id.lower()
    return next((found for part, found in _ESTIMATES.items() if part in name), _ANY_OTHER)


def estimate(request: BaseRequest) -> int:
    """A request's input tokens, on the high side. It is cheap, and never loads a vocabulary."""
    counter = estimator(request.model_id)
    if isinstance(request, Request):
        return counter.total(request)
    return counter.text("\n".join(request.input_texts()))


def block_types(messages: Iterable[Message]) -> set[type]:
    """The classes of the blocks in a history, those inside tool results included."""
    found: set[type] = set()
    for message in messages:
        if (held := message.memo.get(block_types)) is None:
            inner = [b for r in message.blocks if isinstance(r, ToolResult) for b in r.content]
            held = message.memo[block_types] = set(map(type, (*message.blocks, *inner)))
        found |= held
    return found


def why_layout_varies(request: Request) -> str | None:
    """Why servers would lay this request out differently, or None if it is plain text."""
    found = block_types(request.messages)
    if request.tools or request.output or ToolCall in found:
        return "servers differ in how they lay out tools and schemas"
    if found & {Reasoning, Opaque}:
        return "servers differ in how much reasoning they replay"
    if found - {Text}:
        return "images and documents are estimated"
    if request.messages[-1].role != "user" or any(len(m.blocks) != 1 for m in request.messages):
        return "servers differ in how they lay out an unfinished answer or a message in parts"
    return None
