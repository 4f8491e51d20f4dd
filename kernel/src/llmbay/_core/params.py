"""The parameters of a request. A call, a model and a route all set them by the same names."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, field_validator

from .settings import FieldError, Settings


def _off_is_none(value: Any) -> Any:
    return "none" if value is False or value == "off" else value  # YAML 1.1 reads off as false


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _from_switch(value: Any) -> Any:
    return 0 if value is True else None if value is False else value


_Alternatives = Annotated[NonNegativeInt | None, BeforeValidator(_from_switch, int | bool | None)]
_Level = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Effort = Annotated[_Level, BeforeValidator(_off_is_none, _Level | Literal["off", False])]


def deep_merge(under: Any, over: Any) -> Any:
    """`over`, except that two objects are merged at every depth."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {name: deep_merge(under.get(name), value) for name, value in over.items()}


class Params(Settings):
    """The parameters of a request. A call's win over a model's, and those over a route's."""

    max_tokens: Annotated[int, Field(gt=0)] | None = None
    """The longest answer. By default it is the model's limit, where that is known."""
    temperature: Annotated[float, Field(ge=0)] | None = None
    """How freely the model samples."""
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Sample from the likeliest tokens that add up to this probability."""
    top_k: Annotated[int, Field(ge=-1)] | None = None
    """Sample from this many of the likeliest tokens."""
    frequency_penalty: float | None = None
    """Discourages a token by how often it has appeared."""
    presence_penalty: float | None = None
    """Discourages any token that has appeared."""
    user: str | None = None
    """Your id for the end user, by which a vendor tells abuse by one from abuse by you."""
    stop: Annotated[tuple[str, ...], BeforeValidator(_one_or_many, str | list[str])] | None = None
    """One text or several, at which the answer ends."""
    seed: int | None = None
    """Asks the server to sample the same way each time."""
    logprobs: _Alternatives = None
    """Ask for each token's log probability, with this many alternatives."""
    reasoning_effort: Effort | None = None
    """How long the model thinks. `none`, or `off`, switches thinking off."""
    tool_choice: str | None = None
    """`auto`, `none`, `required` or the name of a tool."""
    parallel_tool_calls: bool | None = None
    """Whether one reply may hold several tool calls."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """A vendor's own fields, merged into the request."""
    extra_headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Further HTTP headers. A key does not belong here."""

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _name_from_a_vendors_form(cls, choice: Any) -> Any:
        match choice:
            case {"function": {"name": name}} | {"name": name}:
                return name
            case {"type": "auto" | "none" | "any" as kind} if len(choice) == 1:
                return "required" if kind == "any" else kind
        return choice

    @field_validator("extra_headers")
    @classmethod
    def _fit_for_a_header(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
                raise FieldError((name,), "a header takes printable ASCII on one line")
            if name.lower() in ("authorization", "api-key", "x-api-key", "x-goog-api-key"):
                raise FieldError((name,), "a key does not belong here; name it in api_key_env")
        return headers

    def given(self) -> dict[str, Any]:
        """The parameters that have a value."""
        values = self.__dict__
        return {name: values[name] for name in _NAMES if values[name] not in _NO_VALUE}

    def shown(self) -> dict[str, Any]:
        """`given`, fit to be stored or printed: headers may hold secrets."""
        return {name: value for name, value in self.given().items() if name != "extra_headers"}

    def over(self, defaults: Params) -> Params:
        """These parameters, with `defaults` where they are silent."""
        if self is NO_PARAMS:
            return defaults
        mine = self.given()
        for name in mine.keys() & {"extra_body", "extra_headers"}:
            mine[name] = deep_merge(getattr(defaults, name), mine[name])
        return defaults.model_copy(update=mine) if mine else defaults


_NO_VALUE: tuple[object, ...] = (None, {}, ())
_NAMES = tuple(Params.model_fields)
NO_PARAMS = Params.model_construct()
