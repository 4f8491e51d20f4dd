"""Match a schema's patterns as ECMA-262 reads them, in bounded time.

A pattern is rewritten for pydantic's engine, whose time is linear in the text. What that engine
lacks, such as lookarounds, goes to a backtracker that counts its steps. Python's own
spellings, such as `(?P<name>` and `(?i)`, are taken too.
"""

import contextlib
import re
from collections.abc import Callable
from functools import lru_cache

import pydantic_core

from .backtracking import Allowance, Backtracker

_CLASSES = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r\x20\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
}
_ANYTHING = r"\x00-\U0010ffff"
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}
_ESCAPE = (
    r"\\(?:[pP](?:\{[^{}]*\}|[A-Z])|u\{[0-9a-fA-F]+\}|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}"
    r"|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|c[A-Za-z]|.)"
)
_TOKEN = re.compile(
    rf"\\k<\w+>|\\[1-9][0-9]*|{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{(?:[0-9]+,?[0-9]*|,[0-9]+)\}}"
    r"|\(\?(?:[:=!]|<[=!]|P?<\w+>|P=\w+\))|.",
    re.DOTALL,
)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str, Allowance], bool]:
    """Raises ValueError for a pattern that is malformed."""
    leading = re.match(r"\(\?([a-z]+)\)", pattern)
    flags, rest = (leading[1], pattern[leading.end() :]) if leading else ("", pattern)
    with contextlib.suppress(ValueError):
        is_match = _linear(rest, flags)
        return lambda text, allowance: is_match(text)
    if "x" in flags:
        raise ValueError("it is malformed, or has the flag x beside a lookaround or a reference")
    return Backtracker(_TOKEN.findall(rest), flags, lambda token: _linear(token, flags)).search


@lru_cache(maxsize=1024)
def _linear(pattern: str, flags: str) -> Callable[[str], bool]:
    rewritten = (f"(?{flags})" if flags else "") + _rewritten(pattern, flags)
    try:
        text = pydantic_core.core_schema.str_schema(pattern=rewritten)
        return pydantic_core.SchemaValidator(text).isinstance_python
    except pydantic_core.SchemaError:
        raise ValueError(f"{pattern:.80} is malformed") from None


def _rewritten(pattern: str, flags: str) -> str:
    spellings = {
        ".": "." if "s" in flags else r"[^\n\r\u2028\u2029]",
        r"\A": r"\A",
        r"\Z": r"\z",
        r"\z": r"\z",
        r"\b": r"(?-u:\b)",
        **{bracket: _member(bracket) for bracket in "{}]"},
    }

    def rewrite(found: re.Match[str]) -> str:
        token = found[0]
        if token in spellings or len(token) == 1 or token.startswith("("):
            return spellings.get(token, token)
        if token.startswith("["):
            return _character_class(token)
        if token.startswith("{"):
            return token.replace("{,", "{0,")
        if re.match(r"\\(k<|[1-9B])", token):  # this engine would find `\B` within a character
            raise ValueError("it needs backtracking")
        return _member(token)

    return _TOKEN.sub(rewrite, pattern)


def _character_class(token: str) -> str:
    negated = token.startswith("[^")
    members = []
    for first, last in _MEMBER.findall(token[2 if negated else 1 : -1]):
        ends = [_member(end) for end in (first, last) if end]
        is_range = all(end.startswith(r"\U") for end in ends)  # in `[\w-.]`, the dash is itself
        members.append(("-" if is_range else _member("-")).join(ends))
    if not members:
        members, negated = [_ANYTHING], not negated
    return f"[{'^' * negated}{''.join(members)}]"


def _member(token: str) -> str:
    """A class, or one character as its code, which cannot be taken for an operator."""
    letter, rest = token[1:2], token[2:]
    if letter.lower() in _CLASSES:
        return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
    if letter in ("p", "P") and rest:
        return token
    if not rest:
        code = ord(_CONTROLS.get(letter, token[-1]))
    elif letter == "c":
        code = ord(rest) % 32
    elif "\\" in rest:
        code = ord(bytes.fromhex(rest.replace(r"\u", "")).decode("utf-16-be"))
    else:
        code = int(rest.strip("{}"), 16)
    # No text holds half of a pair, and the engine cannot name one, so the unassigned character
    # just below them stands in.
    return rf"\U{0xD7FF if 0xD800 <= code <= 0xDFFF else code:08x}"
