"""What `output=` asks for, and the check of an answer against it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec
import pydantic

from .._core.errors import LLMError
from .problems import Mismatch
from .remembered import Remembered
from .schema import Schema, parse_json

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

    def parse(self, text: str) -> Any:
        """The checked value, or `Mismatch`."""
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


class Outputs:
    """One kernel's memory of the types and schemas that it has been asked for."""

    def __init__(self) -> None:
        self._from_schema = Remembered(Output)
        # Two unions that compare equal may try their members in different orders.
        self._from_type = lru_cache(maxsize=256)(lambda wanted, spelling: Output(wanted))

    def convert(self, wanted: Any) -> Output:
        if isinstance(wanted, Output):
            return wanted
        try:
            hash(wanted)
        except TypeError:
            return self._from_schema(wanted) if isinstance(wanted, dict) else Output(wanted)
        return self._from_type(wanted, None if isinstance(wanted, type) else repr(wanted))
