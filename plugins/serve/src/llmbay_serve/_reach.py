"""Find what a request reaches for besides its own model: other models, stored state and files."""

import re
from collections.abc import Iterator
from typing import Any

from ._refusal import Refusal

Reach = tuple[tuple[str, str], ...]
"""Pairs of `model` and a model's id, or of `stored` and the field that refers to stored state."""

_STORED = re.compile(
    r"(file|vector_store|container|skill|library|document|agent|conversation|previous_\w+)_ids?"
    r"|conversation|cached_?content|file_uri|skills|id_slot"
)
_NAMES_MODELS = re.compile(
    r"(\w+_)?(models?|model_(id|name|list)|deployment_id|presets?)|lora(_\w+)?"
    r"|(?=\w*fallback)\w+"  # Looking ahead keeps the time linear for a name that repeats the word.
)
_STORED_URL = re.compile(r"(?i)(gs|s3)://|https://generativelanguage\.googleapis\.com/")
_BY_ID = "an item that is given by its id alone"
_HOLDS_AN_ADDRESS = re.compile(r"\w*(url|uri|file_data)|image|video|audio")
# Readers of URLs skip blanks. Some servers also open a bare path, which unlike base64 has a dot.
_FILE = re.compile(r"(?i)[\0- ]*(f\s*i\s*l\s*e\s*:|\.|[/~][^.]{0,4096}\.|[a-z]:[\\/])")
# Their contents are the client's own data, or the model's words, and no vendor acts on them.
_ONLY_DATA = {"parameters", "input_schema", "output_schema", "schema", "json_schema", "metadata"}
_ONLY_DATA |= {"input", "arguments", "input_examples", "annotations", "citations", "guided_json"}


def reach_of(value: Any) -> Reach:
    return tuple(_walk(value))


def reach_of_entry(entry: Any) -> Reach:
    """In a history, Responses takes an id with neither a type nor a role for a reference."""
    is_reference = isinstance(entry, dict) and entry.get("id")
    if is_reference and not (entry.get("type") or entry.get("role")):
        return (("stored", _BY_ID), *_walk(entry))
    return reach_of(entry)


def _walk(value: Any) -> Iterator[tuple[str, str]]:
    pending = [value]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            if kind := _stored_item(node):
                yield "stored", kind
            for key, inner in node.items():
                # Servers written in Go take a field's name in any case.
                if inner and (name := key.casefold()) not in _ONLY_DATA:
                    yield from _in_field(name, inner)
                    pending.append(inner)


def _stored_item(node: dict[str, Any]) -> str | None:
    kind = node.get("type")
    if kind == "item_reference":
        return "item_reference"
    if (
        kind == "reasoning"
        and node.get("id")
        and not (node.get("encrypted_content") or node.get("content"))
    ):
        return "a reasoning item without encrypted_content"
    if node.get("id") and not any(
        value for key, value in node.items() if key not in ("id", "type", "status", "role")
    ):
        return _BY_ID
    return None


def _in_field(name: str, value: Any) -> Iterator[tuple[str, str]]:
    has_id = isinstance(value, dict) and value.get("id")
    is_by_id = (name == "container" and isinstance(value, str)) or (
        name in ("container", "prompt", "audio") and has_id
    )
    if is_by_id or _STORED.fullmatch(name):
        yield "stored", name
    elif _NAMES_MODELS.fullmatch(name):
        prefix = "@preset/" if "preset" in name else ""
        yield from (("model", prefix + model) for model in _names_in(value))
    elif isinstance(value, str) and _HOLDS_AN_ADDRESS.fullmatch(name):
        if _FILE.match(value):
            raise Refusal(400, f"{name} names a file on a server. Send the content itself.")
        if _STORED_URL.match(value):
            yield "stored", name


def _names_in(value: Any) -> Iterator[str]:
    """Fields within that name models are left to the walk, so that nothing is searched twice."""
    pending = [value]
    while pending:
        if isinstance(node := pending.pop(), str):
            yield node
        elif isinstance(node, list):
            pending += node
        elif isinstance(node, dict) and "model" not in node:
            pending += [v for key, v in node.items() if not _NAMES_MODELS.fullmatch(key.casefold())]
