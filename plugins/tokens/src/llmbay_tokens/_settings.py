"""The `tokens` section, and the keys that this plugin adds to every model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, StringConstraints

from llmbay import ANSWER_NEUTRAL, Section, Settings


class TokenSettings(Settings):
    fit: bool | Literal["summarize"] = False
    """Fit plain calls too."""
    margin: float = Field(default=0.05, ge=0, le=0.5)
    """The share of the window that fitting leaves free, for counts that come out low."""
    download_timeout: float = Field(default=10, ge=0, le=3600)
    """Seconds to wait for a vocabulary before answering with an estimate."""


class Price(Settings):
    """US dollars for a million tokens. Cached tokens without a price cost the same as input."""

    input: NonNegativeFloat
    """For input that is not cached."""
    output: NonNegativeFloat
    """For output, reasoning included."""
    cached_input: NonNegativeFloat | None = None
    """For input that is read from the vendor's cache."""
    cache_write: NonNegativeFloat | None = None
    """For input that is written to it."""
    cache_write_1h: NonNegativeFloat | None = None
    """For what is cached for an hour. By default it is twice `input`, as Anthropic bills it."""
    web_search: NonNegativeFloat | None = None
    """US dollars for one search. Without it, the cost of an answer that searched is unknown."""
    file_search: NonNegativeFloat | None = None
    """The same for one search of stored files."""


TokenizerName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_MODEL_KEYS = {"tokenizer": TokenizerName, "price": Annotated[Price, ANSWER_NEUTRAL]}
SECTION = Section("tokens", TokenSettings, model_keys=_MODEL_KEYS)
