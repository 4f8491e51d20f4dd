"""Set or remove one entry of YAML text, at the positions that the parser reports.

Everything else is left as it was typed. The text must parse, and end its lines with a plain
newline. Whether the result means what was wanted is for the caller to check.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from ._yaml import Spelt, plain_value

_COLON = re.compile(r"\s*:(?: +&\S+)?")  # with the value's anchor
_BLOCK_SCALAR_HEADER = re.compile(r" +[|>]\S*")
_COMMA = re.compile(r"(?:\s|#.*)*+(,(?: *+(?!#))?)")
_COMMENT = re.compile(r"[ \t]+#.*")
_LINE_END = re.compile(r"[ \t]*,?[ \t]*(?:#.*)?\n")


class _Node(NamedTuple):
    start: int
    end: int
    style: str
    """The quote, bar, bracket or * that opens it; "block" for an indented collection, else ""."""
    entries: dict[str, _Entry]
    name: str = ""


class _Entry(NamedTuple):
    key: _Node
    value: _Node


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    root = parent = _root(text)
    name, *below = path
    while below and name in parent.entries and parent.entries[name].value.entries:
        parent = parent.entries[name].value
        name, *below = below
    for heading in reversed(below):
        value = {heading: value}
    step = _indent_step(text, root)
    if not parent.entries:
        return _cut(text, root.start, root.end) + _block({name: value}, "", step)
    if name not in parent.entries:
        return _added(text, parent, name, value, step)
    if below and parent.entries[name].value.style == "*":
        raise ValueError("The heading is an alias.")
    return _replaced(text, parent, parent.entries[name], value, step)


def without(text: str, path: Sequence[str]) -> str:
    heading, parent = None, _root(text)
    for name in path[:-1]:
        heading, parent = parent.entries[name]
    key, value = parent.entries[path[-1]]
    if parent.style == "{":
        if comma := _COMMA.match(text, value.end):
            return _cut(text, key.start, comma.end())
        text = _cut(text, key.start, value.end)
        ends = [entry.value.end for entry in parent.entries.values()]
        comma = _COMMA.match(text, ends[-2]) if len(ends) > 1 else None
        return text[: comma.start(1)] + text[comma.end() :] if comma else text
    if len(parent.entries) > 1:
        return _cut(text, key.start, value.end)
    if heading is None:
        return text[: key.start] + "{}\n" + text[_next_line(text, value.end) :]
    text, colon = _cut(text, key.start, value.end), _after(_COLON, text, heading.end)
    return text[:colon] + " {}" + text[colon:]


def _added(text: str, parent: _Node, name: str, value: Any, step: str) -> str:
    key, last = next(reversed(parent.entries.values()))
    margin, below = _margin(text, key.start), _next_line(text, last.end)
    if parent.style == "block":
        return text[:below] + _block({name: value}, margin, step) + text[below:]
    entry = _inline({name: value}, "{", as_json=key.style == '"')[1:-1]
    if margin.strip() or not _LINE_END.match(text, last.end):
        return f"{text[: last.end]}, {entry}{text[last.end :]}"
    rest = text[last.end : below].removeprefix(",")
    return f"{text[: last.end]},{rest}{margin}{entry}\n{text[below:]}"


def _replaced(text: str, parent: _Node, entry: _Entry, value: Any, step: str) -> str:
    key, old = entry
    colon = _after(_COLON, text, key.end)
    if parent.style == "{":
        new = _inline(value, old.style or "{", as_json=key.style == '"')
        return f"{text[: key.end]}: {new}{text[max(colon, old.end) :]}"
    # The comment that is kept is the one on the entry's first line.
    header = _after(_BLOCK_SCALAR_HEADER, text, colon)
    comment = _COMMENT.match(text, header if "\n" in text[colon : old.end] else old.end)
    before, after = text[:colon], text[_next_line(text, old.end) :]
    line_end = f"{comment[0] if comment else ''}\n"
    if isinstance(value, dict) and value:
        return before + line_end + _block(value, _margin(text, key.start) + step, step) + after
    return f"{before} {_inline(value, old.style)}{line_end}{after}"


def _cut(text: str, start: int, end: int) -> str:
    """What stands alone on its lines takes them with it, and the comment at their end."""
    margin = _margin(text, start)
    if not margin.strip() and (line_end := _LINE_END.match(text, end)):
        start, end = start - len(margin), line_end.end()
    return text[:start] + text[end:]


def _block(mapping: dict[str, Any], margin: str, step: str) -> str:
    return "".join(
        f"{margin}{_inline(name)}:\n{_block(value, margin + step, step)}"
        if isinstance(value, dict) and value
        else f"{margin}{_inline(name)}: {_inline(value)}\n"
        for name, value in mapping.items()
    )


def _inline(value: Any, style: str = "", as_json: bool = False) -> str:
    """The value on one line. `style` is the quote to keep, or "{" if it goes inside brackets."""
    if isinstance(value, dict):
        pairs = ([_inline(part, "{", as_json) for part in pair] for pair in value.items())
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(item, "{", as_json) for item in value) + "]"
    if not isinstance(value, str):
        return str(value) if isinstance(value, Spelt) else json.dumps(value)
    if value.isprintable() and style != '"' and not as_json:
        if style == "'":
            return "'" + value.replace("'", "''") + "'"
        # pyyaml also quotes what is not text in YAML 1.1, which other programs read.
        dumped = yaml.safe_dump([value], default_flow_style=style in ("{", "["), allow_unicode=True)
        if dumped in (f"[{value}]\n", f"- {value}\n") and plain_value(value) == value:
            return value
    quoted = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]", _escaped, quoted)


def _escaped(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def _root(text: str) -> _Node:
    """The top-level mapping or, if there is none, the end of the text."""
    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    roots = [_node(text, event, events) for event in events if isinstance(event, yaml.NodeEvent)]
    written = (root for root in roots if root.start < root.end)
    return next(written, _Node(len(text), len(text), "", {}))


def _node(text: str, event: Any, events: Iterator[Any]) -> _Node:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return _Node(start, end, "*", {})
    if isinstance(event, yaml.ScalarEvent):
        if event.style in ("|", ">"):  # Blank lines after it are its own only if it keeps them.
            keeps_them = event.value.endswith("\n\n")
            end = end - 1 if keeps_them else start + len(text[start:end].rstrip())
        return _Node(start, end, event.style or "", {}, event.value)
    children = []
    for inner in events:
        if type(inner) in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            break
        children.append(_node(text, inner, events))
    entries = {}
    if is_mapping := isinstance(event, yaml.MappingStartEvent):
        for key, value in zip(children[::2], children[1::2], strict=True):
            entries[key.name] = _Entry(key, value)
    if event.flow_style:
        return _Node(start, inner.end_mark.index, "{" if is_mapping else "[", entries)
    return _Node(start, children[-1].end, "block", entries)


def _indent_step(text: str, root: _Node) -> str:
    """What the first indented mapping is indented by."""
    for key, value in root.entries.values():
        if value.style == "block" and value.entries:
            inner = next(iter(value.entries.values())).key
            return _margin(text, inner.start).removeprefix(_margin(text, key.start))
    return "  "


def _margin(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def _next_line(text: str, position: int) -> int:
    return text.index("\n", position) + 1


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
