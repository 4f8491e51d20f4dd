"""What a model can do, as a backend knows it or the settings say."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveInt

from .params import Effort, Params
from .settings import ANSWER_NEUTRAL

Feature = Literal[
    "temperature",
    "top_p",
    "top_k",
    "frequency_penalty",
    "presence_penalty",
    "user",
    "stop",
    "seed",
    "logprobs",
    "tool_choice",
    "forced_tool_choice",
    "parallel_tool_calls",
    "tools",
    "strict_tools",
    "image_urls",
    "document_urls",
    "image_detail",
    "speaker_names",
    "prefill",
]


class Extensible(Params):
    # Unknown fields are refused before this applies, so the extras are other plugins' keys.
    model_config = ConfigDict(extra="allow")

    stream: Annotated[Literal["auto", "always", "never"] | None, ANSWER_NEUTRAL] = None
    """Whether the server is asked for a stream. Under `auto`, the way of calling decides."""

    def plugin_key(self, name: str) -> Any:
        """The validated value of a key that a plugin's `Section` added, or None."""
        return (self.model_extra or {}).get(name)


class ModelFacts(Extensible):
    """What a model can do, and its default parameters. None means that nobody knows."""

    _plugin_keys = "model_keys"

    context_window: PositiveInt | None = None
    """The tokens that input and output may take together."""
    max_input: PositiveInt | None = None
    """The most tokens of input."""
    max_output: PositiveInt | None = None
    """The most tokens of output."""
    max_batch: Annotated[PositiveInt | None, ANSWER_NEUTRAL] = None
    """How many inputs one request may hold, where an operation takes many."""
    max_batch_tokens: Annotated[PositiveInt | None, ANSWER_NEUTRAL] = None
    """How many tokens such a request may hold, taking each byte for a token."""
    reserves_max_tokens: bool | None = None
    """Its vendor counts `max_tokens` against the rate limit, so `max_output` is no default."""
    tools: bool | None = None
    """It can call tools."""
    images: bool | None = None
    """It reads images."""
    documents: bool | None = None
    """It reads PDFs."""
    json_schema: bool | None = Field(default=None, alias="schema")
    """It can be held to a JSON Schema while decoding."""
    json_mode: bool | None = None
    """It can be held to JSON of any shape."""
    cuts_prompts: bool | None = None
    """Its server answers a prompt that is too long from a part of it, and does not say so."""
    schema_with_tools: bool | None = None
    """It can still call tools while it is held to a schema."""
    schema_refs: bool | None = None
    """Its server follows `$ref` in a tool's schema."""
    efforts: tuple[Effort, ...] | None = None
    """The values of `reasoning_effort` that it takes."""
    default_effort: Effort | None = None
    """The effort that it uses unasked."""
    refuses: tuple[Feature, ...] = ()
    """What it refuses or ignores, so that such a request raises `unsupported` unsent."""
    refuses_while_reasoning: tuple[Feature, ...] = ()
    """The same, unless its effort is `none`."""
