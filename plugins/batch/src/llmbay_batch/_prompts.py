"""Turn a row's fields into a prompt."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from llmbay import Params

from ._errors import BatchError
from ._input import Fields, plain_name
from ._many import Prompt

_PLACEHOLDER = re.compile(r"\{(\w[\w -]*)\}")  # so that JSON in a template needs no escapes
_INPUTS = {"prompt", "messages"}
_OPTIONS = {"model", "system", "tools", *Params.model_fields} - {"extra_headers"}
_JSON_IN_A_CELL = {"messages", "tools", "extra_body"}


class OwnPrompts:
    """Each row has its prompt, and may have options."""

    used = _INPUTS | _OPTIONS
    wanted = "a prompt column (for other columns, use a template)"

    def is_header(self, names: set[str]) -> bool:
        return bool(names & _INPUTS)

    def prompt(self, fields: Fields) -> Prompt:
        """Raises ValueError for a row that makes none."""
        given = {
            name: _decoded(name, value)
            for name, value in _by_plain_name(fields, self.used).items()
            if value not in (None, "", [])
        }
        for name in given.keys() & {"prompt", "system", "model"}:
            if not isinstance(given[name], str):
                raise ValueError(f"its {name} is not text. Put it in quotes.")
        if given.keys() >= _INPUTS:
            raise ValueError("it has both prompt and messages. Keep one.")
        if "messages" in given:
            return Prompt(given.pop("messages"), **given)
        if not given.get("prompt", "").strip():
            raise ValueError("it has no prompt. Add one or remove the row, or use a template.")
        return Prompt(given.pop("prompt"), **given)


class Template:
    """Each row fills in one text. No field is an option: a `model` column may be about cars."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.used = set(map(plain_name, _PLACEHOLDER.findall(text)))
        self.wanted = f"the template's columns ({', '.join(sorted(self.used))})"
        if not self.used:
            raise BatchError("The template names no field. Write one in braces, such as {review}.")

    def is_header(self, names: set[str]) -> bool:
        return names >= self.used

    def prompt(self, fields: Fields) -> Prompt:
        """Raises ValueError for a row that makes none."""
        given = _by_plain_name(fields, self.used)
        if missing := self.used - given.keys():
            raise ValueError(f"it lacks the field {min(missing)!r}, which the template names.")
        texts = {name: as_text(value) for name, value in given.items()}
        if not any(map(str.strip, texts.values())):
            raise ValueError("all that the template takes from it is empty. Remove the row.")
        return Prompt(_PLACEHOLDER.sub(lambda match: texts[plain_name(match[1])], self._text))


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


def _by_plain_name(fields: Fields, used: set[str]) -> Fields:
    found = {}
    for written, value in fields.items():
        if (name := plain_name(written)) in found:
            raise ValueError(f"it has {name} twice. Keep one.")
        if name in used:
            found[name] = value
    return found


def _decoded(name: str, value: Any) -> Any:
    if name not in _JSON_IN_A_CELL:
        return value
    try:
        value = msgspec.json.decode(value) if isinstance(value, str) else value
        return msgspec.convert(value, dict if name == "extra_body" else list)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its {name} cannot be read: {error}.") from None
