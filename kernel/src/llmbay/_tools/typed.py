"""Turn a model's JSON into a Python type, with every number as the model wrote it."""

import re
from functools import cached_property
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from .json_text import encode_json
from .problems import Mismatch
from .references import reachable
from .rewrites import NUMBER_MARK, KeepNumbers
from .schema import Schema

_PAST_A_FLOAT = re.compile(rb"[0-9](?<![0-9.]{2})[0-9]{308}")


class _MarkingNumbers(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return super().decimal_schema(schema) | {NUMBER_MARK: "decimal"}

    def float_schema(self, schema: Any) -> dict[str, Any]:
        return super().float_schema(schema) | {NUMBER_MARK: "float"}

    def union_schema(self, schema: Any) -> dict[str, Any]:
        """`Decimal | str` would take a number's digits for a string, so it gets the number."""
        union = super().union_schema(schema)
        if any(branch.get("type") == "string" for branch in union.get("anyOf", ())):
            for branch in union["anyOf"]:
                if branch.get(NUMBER_MARK) == "decimal":
                    del branch[NUMBER_MARK]
        return union

    def emit_warning(self, kind: Any, detail: str) -> None:
        """The schema that is sent has given the same warnings."""


class Typed:
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
        self.adapter.rebuild()  # A name that is not defined raises here, in words that name it.

    @cached_property
    def has_decimals(self) -> bool:
        return any(node.get(NUMBER_MARK) == "decimal" for node in reachable(self._marked.root))

    def validate(self, value: Any, **how: Any) -> Any:
        """The typed value, or `Mismatch`. `how` goes to pydantic."""
        text = encode_json(value)
        if self.has_decimals or _PAST_A_FLOAT.search(text):
            text = encode_json(self._marked.rewritten(value, KeepNumbers))
        try:
            return self.adapter.validate_json(text, **how)
        except pydantic.ValidationError as error:
            raise Mismatch.from_pydantic(error) from None

    @cached_property
    def _marked(self) -> Schema:
        marked = self.adapter.json_schema(schema_generator=_MarkingNumbers)
        return Schema(marked, repr(self.kind), of_type=True)
