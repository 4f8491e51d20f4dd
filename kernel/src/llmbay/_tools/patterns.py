"""Match a schema's patterns as ECMA-262 reads them, in bounded time.

A pattern is rewritten for pydantic's engine, whose time is linear in the text. What that engine
lacks, such as lookarounds, goes to `regex`, which backtracks but can be stopped. Python's own
spellings, such as `(?P<name>` and `(?i)`, are taken too.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from functools import lru_cache

import pydantic_core

_MOST_UNROLLED = 100_000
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
    rf"\\k<\w+>|\\[1-9][0-9]*|{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{(?:[0-9]+,?[0-9]*|,[0-9]+)\}}|.",
    re.DOTALL,
)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)


class TooSlow(Exception):
    """A pattern could not be decided in time. Its argument is the pattern."""


class Allowance:
    """The seconds that one check may spend on backtracking, over all of its texts."""

    def __init__(self) -> None:
        self.seconds = 0.25


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str, Allowance], bool]:
    """Raises ValueError for a pattern that is malformed."""
    with contextlib.suppress(pydantic_core.SchemaError):
        text = pydantic_core.core_schema.str_schema(pattern=_rewritten(pattern, linear=True))
        is_match = pydantic_core.SchemaValidator(text).isinstance_python
        return lambda value, allowance: is_match(value)

    import regex

    if _unrolled_size(pattern) > _MOST_UNROLLED:
        raise ValueError(f"it repeats over {_MOST_UNROLLED:,} times")
    try:
        compiled = regex.compile(_rewritten(pattern, linear=False), regex.VERSION1)
    except regex.error as error:
        raise ValueError(str(error).partition(" at position")[0]) from None

    def search(value: str, allowance: Allowance) -> bool:
        # Each text brings time of its own, so that a large and honest value never runs out.
        allowance.seconds += 50e-6 + len(value) * 1e-6
        started = time.thread_time()
        try:
            return compiled.search(value, timeout=max(allowance.seconds, 0)) is not None
        except TimeoutError:
            raise TooSlow(pattern) from None
        finally:
            allowance.seconds -= time.thread_time() - started

    return search


def _rewritten(pattern: str, linear: bool) -> str:
    leading_flags = re.match(r"\(\?([a-z]+)\)", pattern)
    flags = leading_flags[1] if leading_flags else ""
    end, in_ascii = (r"\z", "(?-u:{})") if linear else (r"\Z", "(?a:{})")
    spellings = {
        ".": "." if "s" in flags else r"[^\n\r\u2028\u2029]",
        "$": "$" if "m" in flags else end,
        r"\A": r"\A",
        r"\Z": end,
        r"\z": end,
        r"\b": in_ascii.format(r"\b"),
        r"\B": in_ascii.format(r"\B"),
        **{bracket: _member(bracket) for bracket in "{}]"},
    }

    def rewrite(found: re.Match[str]) -> str:
        token = found[0]
        if token in spellings or len(token) == 1:
            return spellings.get(token, token)
        if token.startswith("["):
            return _character_class(token)
        if token.startswith("{"):
            return token.replace("{,", "{0,")
        if reference := re.fullmatch(r"\\(?:k<(\w+)>|([1-9][0-9]*))", token):
            group = reference[1] or reference[2]
            return rf"(?({group})\g<{group}>)"  # a group that took no part matches the empty text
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
    """A class, or one character as its code, which neither engine can take for an operator."""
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
    return rf"\U{code:08x}"


def _unrolled_size(pattern: str) -> int:
    """`regex` writes out the least count of each repeat, so nested counts multiply its memory."""
    groups: list[list[int]] = [[0]]
    for token in _TOKEN.findall(pattern):
        if token == "(":
            groups.append([0])
        elif token == ")" and len(groups) > 1:
            size = sum(groups.pop())
            groups[-1].append(size)
        elif least := re.match(r"\{([0-9]+)", token):
            groups[-1][-1] *= int(least[1]) or 1
        else:
            groups[-1].append(1)
    return sum(map(sum, groups))
