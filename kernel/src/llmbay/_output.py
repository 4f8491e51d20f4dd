"""What `output=` asks for, and the check of a reply against it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec
import pydantic

from ._errors import LLMError
from ._problems import Mismatch
from ._remembered import Remembered
from ._reply import Reply
from ._schema import Schema, parse_json

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    """A type that pydantic can validate, or a JSON Schema."""

    def __init__(self, wanted: Any) -> None:
        try:
            self._adapter = None if isinstance(wanted, dict) else pydantic.TypeAdapter(wanted)
            own = self._adapter.json_schema() if self._adapter else wanted
        except pydantic.PydanticUserError as error:
            raise LLMError(
                f"output={wanted!r} has no JSON Schema: {error.message.splitlines()[0]}",
                code="invalid_request",
            ) from None
        self._checker = Schema(own, "output=")
        own = self._checker.root
        self._wanted = wanted if self._adapter else own
        if self._adapter is None:
            self._checker.refuse_if_invalid()  # before a call is paid for
        if own.keys() == {"$ref", "$defs"}:  # how pydantic writes a recursive model
            own = own["$defs"].get(own["$ref"].rpartition("/")[2], {}) | {"$defs": own["$defs"]}
        self._wrapped = own.get("type") != "object"
        self.schema: dict[str, Any] = _as_object(own) if self._wrapped else own
        """What the model is asked for: always an object, since providers take nothing else."""
        self.instruction = (
            "Answer with one JSON object and nothing else. It must follow this JSON Schema:\n"
            + msgspec.json.encode(self.schema).decode()
        )
        self.memo: dict[Hashable, Any] = {}
        """Where plugins keep what they derive from the schema."""

    def check(self, reply: Reply) -> Reply:
        """The reply with `output` set. An error that this raises carries the reply."""
        if reply.finish_reason == "tool_calls":
            return reply
        if reply.finish_reason == "length":
            message = (
                "The output was cut off by the token limit. Raise max_tokens, or ask for less."
            )
            error = LLMError(message, code="truncated", retryable=False)
        elif reply.finish_reason != "stop":
            message = f"The model gave no output ({reply.finish_reason}): {reply.text[:300]!r}"
            error = LLMError(message, code="content_filter")
        else:
            try:
                return reply.replace(output=self._parse(reply.text.strip()))
            except Mismatch as mismatch:
                message = f"The output does not fit its schema. {mismatch.problem}"
                error = LLMError(message, code="invalid_output")
        error.reply, error.request_id = reply, reply.request_id
        raise error

    def _parse(self, text: str) -> Any:
        fenced = _FENCED.fullmatch(text)
        value = parse_json(fenced[1] if fenced else text)
        if self._wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        if self._adapter is None:
            return self._checker.with_defaults(
                self._checker.accepted(value, null_means_absent=True)
            )
        # The type is the judge. Its schema, which is far slower, explains a misfit in the
        # model's terms, and excuses a null that stands for a field left out.
        with contextlib.suppress(pydantic.ValidationError):
            return self._adapter.validate_json(msgspec.json.encode(value), strict=True)
        value = self._checker.accepted(value, null_means_absent=True)
        try:
            return self._adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            raise Mismatch.from_pydantic(error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Output, (self._wanted,)


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    value = {key: part for key, part in schema.items() if key not in (*shared, "$schema")}
    wrapper = {"type": "object", "properties": {"value": value}, "required": ["value"]}
    return wrapper | {"additionalProperties": False} | shared


_from_type = lru_cache(maxsize=256)(Output)
_from_schema = Remembered(Output)


def to_output(wanted: Any) -> Output | None:
    if wanted is None or isinstance(wanted, Output):
        return wanted
    try:
        hash(wanted)
    except TypeError:
        return _from_schema(wanted) if isinstance(wanted, dict) else Output(wanted)
    return _from_type(wanted)
