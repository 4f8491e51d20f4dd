"""What `output=` asks for, and the check of an answer against it."""

import contextlib
import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import pydantic

from .._core.errors import LLMError
from .growing import GrowingJson
from .json_text import parse_answer
from .problems import Mismatch, stray
from .references import map_subschemas
from .remembered import Remembered
from .schema import Schema
from .strays import Strays
from .typed import Typed

_DEFINITIONS = ("$defs", "definitions")


class Output:
    """A type that pydantic can validate, a JSON Schema, or a `response_format` that holds one."""

    def __init__(self, wanted: Any) -> None:
        try:
            self._typed = None if isinstance(wanted, Mapping) else Typed(wanted)
            own = self._typed.adapter.json_schema() if self._typed else _schema_within(wanted)
        except (pydantic.PydanticUserError, NameError) as error:
            raise LLMError(
                f"output={wanted!r} has no JSON Schema: {str(error).splitlines()[0]}",
                code="invalid_request",
            ) from None
        self._checker = Schema(own, "output=", of_type=self._typed is not None)
        own = self._checker.root
        self._strays = Strays(own)
        self._wanted = wanted if self._typed else own
        if own.keys() == {"$ref", "$defs"}:  # how pydantic writes a recursive model
            own = own["$defs"].get(own["$ref"].rpartition("/")[2], {}) | {"$defs": own["$defs"]}
        self._wrapped = own.get("type") != "object"
        self.schema: dict[str, Any] = _as_object(self._checker.root) if self._wrapped else own
        """What the model is asked for: always an object, since providers take nothing else."""
        self.instruction = (
            "Answer with one JSON object and nothing else. It must follow this JSON Schema:\n"
            + msgspec.json.encode(self.schema).decode()
        )
        self.memo: dict[Hashable, Any] = {}
        """Where plugins keep what they derive from the schema."""

    def parse(self, text: str) -> Any:
        """The checked value, or `Mismatch`."""
        typed = self._typed
        keep_digits = typed is not None and typed.has_decimals
        value = parse_answer(text, keep_digits)
        if self._wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        # The type is the judge. Its schema, which is far slower, explains a misfit in the
        # model's terms, and mends a slip whose meaning is certain. It also judges formats,
        # since pydantic takes the date "20240105" for a number of seconds after 1970.
        if typed and not self._checker.may_break_a_format(value):
            with contextlib.suppress(Mismatch):
                result = typed.validate(value, strict=True)
                self._refuse_strays(value)
                return result
        value = self._checker.accepted(value, null_means_absent=True, keep_digits=keep_digits)
        self._refuse_strays(value)
        return typed.validate(value) if typed else self._checker.with_defaults(value)

    def growing(self) -> GrowingJson:
        """A reader of one answer's unchecked JSON, for display while it arrives."""
        return GrowingJson(self._wrapped)

    def _refuse_strays(self, value: Any) -> None:
        if not (found := self._strays.find(value)):
            return
        if self._typed:  # it may know a field by a name that its schema does not show
            with contextlib.suppress(Mismatch):
                self._typed.validate(value, extra="forbid")
                return
        raise Mismatch([stray(*found)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Output, (self._wanted,)


def _schema_within(given: Mapping[str, Any]) -> Any:
    """The schema of a `response_format` in any vendor's form. A bare schema is itself."""
    match given:
        case {"type": "json_object"}:
            return given.get("schema", {"type": "object"})
        case {"json_schema": Mapping() as inner} | {"format": Mapping() as inner}:
            return _schema_within(inner)
        case {"schema": schema} if given.get("type", "json_schema") == "json_schema":
            return _described(schema, given.get("description"))
        case {"name": str(), "parameters": schema} | {"name": str(), "input_schema": schema}:
            return _described(schema, given.get("description"))
    return given


def _described(schema: Any, purpose: object) -> Any:
    """The description beside a schema is for the model, and only within it does it get there."""
    if not purpose or not isinstance(schema, Mapping) or purpose == schema.get("description"):
        return schema
    return {**schema, "description": f"{purpose}\n{schema.get('description') or ''}".strip()}


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    schema = _with_refs_under_value(schema)
    shared = {key: schema[key] for key in _DEFINITIONS if key in schema}
    value = {key: part for key, part in schema.items() if key not in (*shared, "$schema", "$id")}
    wrapper = {"type": "object", "properties": {"value": value}, "required": ["value"]}
    return wrapper | {"additionalProperties": False} | shared


def _with_refs_under_value(schema: dict[str, Any]) -> dict[str, Any]:
    """Definitions stay at the root, and all else that a reference may point at moves down."""
    schema = map_subschemas(schema, _with_refs_under_value)
    if "$ref" in schema and not re.match(r"#/(\$defs|definitions)/", schema["$ref"]):
        schema["$ref"] = "#/properties/value" + schema["$ref"][1:]
    return schema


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
