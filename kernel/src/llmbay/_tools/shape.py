"""Tell whether a JSON Schema is one, before a call is paid for.

Every tool is checked, so this is a msgspec type and not the metaschema, which takes milliseconds
for each. It has the keywords that bear on a verdict, in the forms of every draft since the fourth.
"""

import graphlib
from typing import Annotated, Any, Literal

import msgspec

from .json_text import is_deeper_than
from .patterns import matcher
from .references import parts_in_place, reachable

_Type = Literal["object", "array", "string", "number", "integer", "boolean", "null"]
_Count = Annotated[float, msgspec.Meta(ge=0, multiple_of=1)]
_NOT_EMPTY = msgspec.Meta(min_length=1)
_MOST_LEVELS = 160  # a level of a value takes two, and what walks a schema recurses
_UNSET: Any = msgspec.UNSET
_DOLLARS = {"ref": "$ref", "dynamic_ref": "$dynamicRef", "recursive_ref": "$recursiveRef"}
_DOLLARS |= {"schema": "$schema", "id_": "$id", "defs": "$defs"}


def _keyword(field: str) -> str:
    first, *others = field.split("_")
    return _DOLLARS.get(field) or first + "".join(word.title() for word in others)


class _Shape(msgspec.Struct, rename=_keyword):
    schema: str = _UNSET
    id_: str = _UNSET
    ref: str = _UNSET
    dynamic_ref: str = _UNSET
    recursive_ref: str = _UNSET
    defs: dict[str, _Shape | bool] = _UNSET
    definitions: dict[str, _Shape | bool] = _UNSET

    type: _Type | Annotated[list[_Type], _NOT_EMPTY] = _UNSET
    enum: list[Any] = _UNSET
    all_of: Annotated[list[_Shape | bool], _NOT_EMPTY] = _UNSET
    any_of: Annotated[list[_Shape | bool], _NOT_EMPTY] = _UNSET
    one_of: Annotated[list[_Shape | bool], _NOT_EMPTY] = _UNSET
    not_: _Shape | bool = _UNSET
    if_: _Shape | bool = _UNSET
    then: _Shape | bool = _UNSET
    else_: _Shape | bool = _UNSET

    minimum: int | float = _UNSET
    maximum: int | float = _UNSET
    exclusive_minimum: int | float | bool = _UNSET
    exclusive_maximum: int | float | bool = _UNSET
    multiple_of: Annotated[float, msgspec.Meta(gt=0)] = _UNSET

    min_length: _Count = _UNSET
    max_length: _Count = _UNSET
    pattern: str = _UNSET
    format: str = _UNSET

    items: _Shape | bool | list[_Shape | bool] = _UNSET
    prefix_items: list[_Shape | bool] = _UNSET
    additional_items: _Shape | bool = _UNSET
    unevaluated_items: _Shape | bool = _UNSET
    contains: _Shape | bool = _UNSET
    min_contains: _Count = _UNSET
    max_contains: _Count = _UNSET
    min_items: _Count = _UNSET
    max_items: _Count = _UNSET
    unique_items: bool = _UNSET

    properties: dict[str, _Shape | bool] = _UNSET
    pattern_properties: dict[str, _Shape | bool] = _UNSET
    additional_properties: _Shape | bool = _UNSET
    unevaluated_properties: _Shape | bool = _UNSET
    property_names: _Shape | bool = _UNSET
    required: list[str] = _UNSET
    dependent_required: dict[str, list[str]] = _UNSET
    dependent_schemas: dict[str, _Shape | bool] = _UNSET
    dependencies: dict[str, _Shape | bool | list[str]] = _UNSET
    min_properties: _Count = _UNSET
    max_properties: _Count = _UNSET


_KEYWORDS = {*_Shape.__struct_encode_fields__, "const", "title", "description", "default"}


def fault_of(root: dict[str, Any]) -> str | None:
    """What makes the schema invalid, in words, if anything does."""
    if root and root.keys().isdisjoint(_KEYWORDS):
        return (
            f"none of its keys ({', '.join(root):.80}) is a keyword, so anything would fit. "
            'Write {"type": "object", "properties": {...}}'
        )
    if is_deeper_than(root, _MOST_LEVELS):
        return f"it is nested over {_MOST_LEVELS} deep"
    leads_to: dict[int, list[int]] = {}
    try:
        msgspec.convert(root, _Shape)
        for node in reachable(root):
            if "$ref" in node:  # it may point outside of what was checked above
                msgspec.convert(parts_in_place(root, {"$ref": node["$ref"]}), list[_Shape | bool])
            for pattern in filter(None, [node.get("pattern"), *node.get("patternProperties", ())]):
                try:
                    matcher(pattern)
                except ValueError as error:
                    return f"the pattern {pattern!r:.200} cannot be used: {error}"
            if parts := parts_in_place(root, node):
                leads_to[id(node)] = [*map(id, parts)]
        if leads_to:
            graphlib.TopologicalSorter(leads_to).prepare()
    except msgspec.ValidationError as error:
        return str(error)
    except graphlib.CycleError:
        return "a $ref leads back to itself without entering a field or an item"
    except LookupError as error:
        return (
            f"its $ref {str(error)!r} points at nothing within it, and schemas are never fetched. "
            "Put the definition under $defs"
        )
    return None
