"""A JSON Schema of the installed sections, with which editors complete and check the file."""

from collections.abc import Sequence
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from llmbay import Section, Settings

from ._fields import plugin_keys


def json_schema(sections: Sequence[Section]) -> dict[str, Any]:
    class WithPluginKeys(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def model_schema(self, schema: Any) -> JsonSchemaValue:
            described = super().model_schema(schema)
            if issubclass(schema["cls"], Settings):
                for key, kind in plugin_keys(schema["cls"], sections).items():
                    described["properties"][key] = self.generate_inner(_core_schema(kind))
                # A heading may have nothing under it.
                described |= {"type": ["object", "null"], "additionalProperties": False}
            return described

    by_name, definitions = WithPluginKeys().generate_definitions(
        [(section.name, "validation", _core_schema(section.model)) for section in sections]
    )
    model = {"type": "string", "pattern": r"^[^/\s]+/.+", "description": "route/model-id"}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "llmbay settings",
        "type": "object",
        "properties": {"model": model} | {name: found for (name, _), found in by_name.items()},
        "$defs": definitions,
    }


def _core_schema(kind: Any) -> Any:
    adapter = pydantic.TypeAdapter(kind)
    adapter.rebuild()  # settings models put off building until first use
    return adapter.core_schema
