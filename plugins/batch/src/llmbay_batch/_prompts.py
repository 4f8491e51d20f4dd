"""Turn a row's fields into a prompt."""

import ast
import contextlib
import re
from typing import Any

import msgspec

from ._errors import BatchError
from ._fields import Fields, plain_name
from ._many import Prompt
from ._openai_lines import ENVELOPE, is_openai_line, openai_request

# A column may have any name, so whatever is in braces is one, and a misspelt name is an error and
# not a part of the prompt. Only what is plainly JSON needs no doubled braces.
_BRACES = re.compile(r"""\{\{|\{(?!\s*["']|[\s.…]*\})(?P<name>[^{}]+)\}|[{}]""")
_ESCAPE_ADVICE = "braces that name no field are doubled, {{like this}}"
_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*["'\]]""")
_INPUTS = {"prompt", "messages"}
# These are listed, and not taken from the kernel, so that a new call option never turns somebody's
# data column into an option.
_OPTIONS = {
    *("model", "system", "tools", "max_tokens", "temperature", "top_p", "stop", "seed"),
    *("reasoning_effort", "tool_choice", "parallel_tool_calls", "extra_body"),
}
_OPTIONS_BY_LETTERS = {name.replace("_", ""): name for name in _OPTIONS}
_USED = _INPUTS | _OPTIONS
_JSON_IN_A_CELL = {"messages", "tools", "extra_body"}


class OwnPrompts:
    """Each row has its prompt, and may have options."""

    wanted = "a prompt column (for other columns, use a template)"

    def __init__(self, batch_model: str | None) -> None:
        self._batch_model = batch_model

    def unsent(self, fields: Fields) -> list[str]:
        used = _USED | ENVELOPE if is_openai_line(fields) else _USED
        return [name for name in fields if plain_name(name) not in used]

    def is_header(self, names: set[str]) -> bool:
        return bool(names & _INPUTS)

    def prompt(self, fields: Fields) -> Prompt:
        """Raises ValueError for a row that makes none."""
        _refuse_near_misses(fields)
        found = _by_plain_name(fields, _USED)
        if is_openai_line(fields):
            found = openai_request(fields, self._batch_model) | found
        given = {
            name: _decoded(name, value)
            for name, value in found.items()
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
        self.used = {plain_name(found["name"]) for found in _BRACES.finditer(text) if found["name"]}
        self.wanted = f"the template's columns ({', '.join(sorted(self.used))}; {_ESCAPE_ADVICE})"
        if not self.used:
            raise BatchError("The template names no field. Write one in braces, such as {review}.")

    def is_header(self, names: set[str]) -> bool:
        return names >= self.used

    def unsent(self, fields: Fields) -> list[str]:
        return [name for name in fields if plain_name(name) not in self.used]

    def prompt(self, fields: Fields) -> Prompt:
        """Raises ValueError for a row that makes none."""
        given = _by_plain_name(fields, self.used)
        if missing := self.used - given.keys():
            raise ValueError(
                f"it lacks the field {min(missing)!r}, which the template names ({_ESCAPE_ADVICE})."
            )
        texts = {name: as_text(value) for name, value in given.items()}
        if not any(map(str.strip, texts.values())):
            raise ValueError("all that the template takes from it is empty. Remove the row.")
        return Prompt(self._filled(texts))

    def _filled(self, texts: dict[str, str]) -> str:
        closers: list[str] = []  # what each coming `}` stands for: half of a doubled one, nothing

        def replace(found: re.Match[str]) -> str:
            if found["name"]:
                return texts[plain_name(found["name"])]
            if found[0] == "}":
                return closers.pop() if closers else "}"
            closers.extend(["", "}"] if found[0] == "{{" else ["}"])
            return "{"

        return _BRACES.sub(replace, self._text)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


def _refuse_near_misses(fields: Fields) -> None:
    """`Stop` may be the option or a bus stop, and either guess could be silently wrong."""
    meant = {
        name: option
        for name in fields
        if (option := _OPTIONS_BY_LETTERS.get(plain_name(name).replace("_", ""), name)) != name
    }
    if meant:
        raise BatchError(
            "\n".join(
                f"The field {name!r} resembles the option {option}. To send it as that option, "
                f"name it exactly {option}. To keep it as data, rename it, say to "
                f"{option}_data, or pass --template '{{prompt}}'. Nothing was sent."
                for name, option in meant.items()
            )
        )


def _by_plain_name(fields: Fields, used: set[str]) -> Fields:
    found = {}
    for written, value in fields.items():
        if (name := plain_name(written)) in found:
            raise ValueError(f"it has {name} twice. Keep one.")
        if name in used:
            found[name] = value
    return found


def _decoded(name: str, value: Any) -> Any:
    if name == "stop" and isinstance(value, str) and _LIST_OF_TEXTS.match(value):
        return _stop_list(value)
    if name not in _JSON_IN_A_CELL:
        return value
    try:
        value = msgspec.json.decode(value) if isinstance(value, str) else value
        return msgspec.convert(value, dict if name == "extra_body" else list)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its {name} cannot be read: {error}.") from None


def _stop_list(cell: str) -> Any:
    """JSON, or a Python list as pandas writes one."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    try:
        return ast.literal_eval(cell.strip())
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        raise ValueError('its stop list cannot be read. Write it like ["END", "###"].') from None
