"""Read the JSON that a model wrote, within a limit of nesting."""

import contextlib
import re
from typing import Any

import msgspec

from .._core.errors import LLMError
from .problems import Mismatch, show

MAX_NESTING = 64
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_BRACKET_OR_STRING = re.compile(r'[{}\[\]]|"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_MEANT_AS_JSON = re.compile(r"""[{\[\s]*+["']|[\[\s]*+\{\s*+\w++\s*:""")


class Written(float):
    """A number that remembers its digits, for a `Decimal` to keep."""

    digits: str

    def __init__(self, digits: str) -> None:
        self.digits = digits


_plain, _with_digits = msgspec.json.Decoder(), msgspec.json.Decoder(float_hook=Written)
encode_json = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.digits)).encode


def parse_json(text: str, keep_digits: bool = False) -> Any:
    try:
        value = _plain.decode(text)  # also refuses a number that no float can hold
        if keep_digits:
            value = _with_digits.decode(text)
    except msgspec.DecodeError as error:
        message = f"Expected one JSON value, but got {show(text)}: {error}."
        raise Mismatch.of("not_json", message) from None
    except RecursionError:
        raise too_deep() from None
    if text.count("{") + text.count("[") > MAX_NESTING and is_deeper_than(value, MAX_NESTING):
        raise too_deep()
    return value


def is_deeper_than(value: Any, most: int) -> bool:
    level = [value]
    for _ in range(most):
        level = [item for node in level for item in _children(node) if type(item) in (dict, list)]
        if not level:
            return False
    return True


def parse_answer(text: str, keep_digits: bool) -> Any:
    """The whole text as JSON, or else the one value that stands in it amid prose."""
    fenced = _FENCED.fullmatch(text)
    try:
        return parse_json(fenced[1] if fenced else text, keep_digits)
    except Mismatch:
        if (only := _only_value(text)) is None:
            raise
    return parse_json(only, keep_digits)


def _only_value(text: str) -> str | None:
    """None where there are several, or a broken one, of which a part must not pass as the whole."""
    found, position = None, 0
    while opening := _OPENING.search(text, position):
        start = opening.start()
        if (end := _closing(text, start)) is None:
            return None
        span, position = text[start:end], end
        # Prose has brackets of its own, as in "see [1]" or "a {name} here".
        on_its_own_lines = text[start - 1 : start] in "\n" and text[end : end + 1] in "\r\n"
        if _MEANT_AS_JSON.match(span) or (on_its_own_lines and _is_json(span)):
            if found is not None:
                return None
            found = span
    return found


def _closing(text: str, start: int) -> int | None:
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(text, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 0:
            return token.end()
    return None


def _is_json(text: str) -> bool:
    with contextlib.suppress(Mismatch):
        parse_json(text)
        return True
    return False


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def too_deep() -> LLMError:
    return LLMError(f"The model's JSON is nested over {MAX_NESTING} deep.", code="too_large")
