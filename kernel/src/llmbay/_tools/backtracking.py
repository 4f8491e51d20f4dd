"""Match the patterns that a linear engine cannot: those with lookarounds or back references.

`re` cannot be stopped, and the libraries that can would add megabytes to the kernel. This one
never returns to a choice that it has tried, and counts its steps.
"""

import re
from collections.abc import Callable
from typing import Any

Program = list[tuple[str, Any, Any]]
"""Instructions, each with two operands. Jumps are relative, so that a part can be repeated."""
Captures = tuple[int, ...]

_MOST_INSTRUCTIONS = 200_000
_ASSERTIONS = {"^": "^", "$": r"\Z", r"\A": r"\A", r"\Z": r"\Z", r"\z": r"\Z", r"\b": r"\b"}
_ASSERTIONS[r"\B"] = r"(?!\b)"
_COUNTS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_COUNT = re.compile(r"\{([0-9]*)(,?)([0-9]*)\}")
_REFERENCE = re.compile(r"\\k<(\w+)>|\\([1-9][0-9]*)|\(\?P=(\w+)\)")
_CAPTURE = re.compile(r"\((?:\?P?<(\w+)>)?")


class TooSlow(Exception):
    """A pattern could not be decided within the allowance."""


class Allowance:
    """The steps that one check may take, over all of its texts."""

    def __init__(self) -> None:
        self.steps = 300_000


class Backtracker:
    def __init__(
        self, tokens: list[str], flags: str, test_for: Callable[[str], Callable[[str], bool]]
    ) -> None:
        """`test_for` tells which characters a token stands for. Raises ValueError if malformed."""
        self._flags, self._test_for = flags, test_for
        self._unread = tokens[::-1]
        self._names = [found[1] for found in map(_CAPTURE.fullmatch, tokens) if found]
        self._opened = 0
        self._keeps_captures = any(map(_REFERENCE.fullmatch, tokens))
        anywhere = _repeated([("character", lambda _: True, 1)], 0, None, lazy=True)
        self._program = anywhere + self._alternatives(direction=1)
        if self._unread:
            raise ValueError("a ) closes no group")

    def search(self, text: str, allowance: Allowance) -> bool:
        # Each text brings steps of its own, so that a large and honest value does not run out.
        allowance.steps += 200 + 50 * len(text)
        return _run(self._program, text, 0, (0, 0) * len(self._names), allowance) is not None

    def _take(self, token: str) -> bool:
        if is_next := self._unread[-1:] == [token]:
            self._unread.pop()
        return is_next

    def _alternatives(self, direction: int) -> Program:
        """A lookbehind reads leftwards, which is the direction -1."""
        parts = []
        size = 0
        while self._unread and self._unread[-1] not in ("|", ")"):
            parts.append(self._with_count(self._atom(direction)))
            size = _within_limit(size + len(parts[-1]))
        first = [instruction for part in parts[::direction] for instruction in part]
        if not self._take("|"):
            return first
        others = self._alternatives(direction)
        _within_limit(size + len(others))
        return [("choose", 1, len(first) + 2), *first, ("jump", len(others) + 1, None), *others]

    def _with_count(self, atom: Program) -> Program:
        token = self._unread[-1] if self._unread else ""
        if not (count := _COUNT.fullmatch(_COUNTS.get(token, token))):
            return atom
        self._unread.pop()
        least = int(count[1] or 0)
        most = int(count[3]) if count[3] else None if count[2] else least
        if most is not None and most < least:
            raise ValueError(f"the count {token} is out of order")
        _within_limit(least * len(atom) + ((most or least) - least) * (len(atom) + 1))
        return _repeated(atom, least, most, lazy=self._take("?"))

    def _atom(self, direction: int) -> Program:
        token = self._unread.pop()
        if token in _ASSERTIONS:
            rule = f"(?m:{token})" if "m" in self._flags and token in "^$" else _ASSERTIONS[token]
            return [("assert", re.compile(rule, re.ASCII).match, None)]
        if reference := _REFERENCE.fullmatch(token):
            name = reference[1] or reference[3]
            group = self._names.index(name) if name in self._names else int(reference[2] or 0) - 1
            if not 0 <= group < len(self._names):
                raise ValueError(f"{token} refers to no group")
            return [("again", 2 * group, direction)]
        if token.startswith("("):
            return self._group(token, direction)
        if token in _COUNTS or _COUNT.fullmatch(token):
            raise ValueError(f"{token} has nothing to repeat")
        return [("character", self._test_for(token), direction)]

    def _group(self, opening: str, direction: int) -> Program:
        is_lookaround, slot = opening[-1] in "=!", 2 * self._opened
        is_capture = bool(_CAPTURE.fullmatch(opening))
        self._opened += is_capture
        inner = self._alternatives((-1 if "<" in opening else 1) if is_lookaround else direction)
        if not self._take(")"):
            raise ValueError("a ( is never closed")
        if is_lookaround:
            return [("look", inner, opening[-1] == "=")]
        if is_capture and self._keeps_captures:
            return [("mark", slot, None), *inner, ("mark", slot + 1, None)]
        return inner


def _within_limit(size: int) -> int:
    if size > _MOST_INSTRUCTIONS:
        raise ValueError(f"it repeats over {_MOST_INSTRUCTIONS:,} times; use maxLength")
    return size


def _repeated(atom: Program, least: int, most: int | None, lazy: bool) -> Program:
    def enter_or_skip(distance: int) -> tuple[str, int, int]:
        return ("choose", distance, 1) if lazy else ("choose", 1, distance)

    program, size = atom * least, len(atom) + 1
    if most is None:
        return [*program, enter_or_skip(size + 1), *atom, ("jump", -size, None)]
    for left in range(most - least, 0, -1):
        program += [enter_or_skip(left * size), *atom]
    return program


def _run(
    program: Program, text: str, start: int, captures: Captures, allowance: Allowance
) -> Captures | None:
    """The captures of the first match from `start`, or None if there is none."""
    pending, tried = [(0, start, captures)], set()
    while pending:
        index, at, captures = pending.pop()
        while index < len(program):
            allowance.steps -= 1
            if allowance.steps < 0:
                raise TooSlow
            kind, first, second = program[index]
            holds, distance = True, 1
            if kind == "character":
                place = min(at, at + second)
                holds, at = 0 <= place < len(text) and first(text[place]), at + second
            elif kind == "choose":
                if holds := (index, at, captures) not in tried:
                    tried.add((index, at, captures))
                    pending.append((index + second, at, captures))
                distance = first
            elif kind == "jump":
                distance = first
            elif kind == "assert":
                holds = first(text, at) is not None
            elif kind == "look":
                found = _run(first, text, at, captures, allowance)
                holds, captures = (found is not None) == second, found or captures
            elif kind == "mark":  # a group that is still open has captured the empty text
                marks = (captures[first - 1], at) if first % 2 else (at, at)
                captures = (*captures[: first // 2 * 2], *marks, *captures[first // 2 * 2 + 2 :])
            else:
                low, high = sorted(captures[first : first + 2])
                allowance.steps -= (high - low) // 100
                place, at = at + min(0, (high - low) * second), at + (high - low) * second
                holds = place >= 0 and text.startswith(text[low:high], place)
            if not holds:
                break
            index += distance
        else:
            return captures
    return None
