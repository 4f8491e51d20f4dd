"""A YAML document held by ruamel.yaml, with its habits around comments corrected.

ruamel hangs the comment lines that follow a value on that value, though they introduce whatever
comes next. Left there, they would vanish with it, or end up above an entry that is added after it.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    FoldedScalarString,
    LiteralScalarString,
)
from ruamel.yaml.tokens import CommentToken

from ._yaml import Spelt, plain_value

_HEADING = r"(?m)^( *)[^\s#-][^\n#]*: *(?:[&#].*)?\n(?: *(?:#.*)?\n){0,20}+\1"


class _Verbatim(VersionedResolver):
    """Every bare value is text, so that it is written back exactly as it was typed."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return super().resolve(kind, value, implicit if value in ("", "<<") else (False, False))


class RoundTrip:
    def __init__(self, text: str, indented_like: str) -> None:
        self._yaml = yaml = YAML()
        yaml.Resolver, yaml.preserve_quotes, yaml.width = _Verbatim, True, 1 << 30
        nested = re.search(_HEADING + r"( +)[^\s#-]", indented_like)
        listed = re.search(_HEADING + "( *)- ", indented_like)
        step = len(nested[2]) if nested else 2
        offset = len(listed[2]) if listed else step
        yaml.indent(mapping=step, sequence=offset + 2, offset=offset)
        # ruamel drops the comments above `---`, and those of a document that has nothing else.
        opening = re.match(r"(?:[ \t]*(?:#.*|---.*)?\n)*", text)
        self._opening = opening[0] if opening else ""
        self._root = yaml.load(text.removeprefix(self._opening))
        if self._root is None:
            self._root = CommentedMap()

    def text(self) -> str:
        self._yaml.dump(self._root, out := io.StringIO())
        return self._opening + out.getvalue()

    def set(self, path: Sequence[str], value: Any) -> None:
        parent, depth = self._root, 0
        while depth < len(path) - 1 and isinstance(parent.get(path[depth]), dict):
            if not parent[path[depth]]:
                break
            parent, depth = parent[path[depth]], depth + 1
        for heading in reversed(path[depth + 1 :]):
            value = {heading: value}
        name = path[depth]
        if not parent:
            parent.fa.set_block_style()
        own = _own_names(parent)
        following = _take_following(parent, name if name in own else own[-1]) if own else ""
        parent[name] = _node(value)
        _put_following(parent, name, following)

    def remove(self, path: Sequence[str]) -> None:
        *headings, name = path
        outer, parent = None, self._root
        for heading in headings:
            outer, parent = parent, parent[heading]
        own = _own_names(parent)
        position, following = own.index(name), _take_following(parent, name)
        parent.ca.items.pop(name, None)
        del parent[name]
        if position:
            _put_following(parent, own[position - 1], following)
        elif outer is None:
            self._opening += following
        elif not parent and not parent.merge:
            above = "".join(_indented(token) for token in _slots(outer, headings[-1])[3] or ())
            _slots(outer, headings[-1])[3] = None
            outer[headings[-1]] = _node({})
            _put_following(outer, headings[-1], above + following)
        elif following:
            parent.ca.items.setdefault(own[1], [None] * 4)[1] = [_comment(following)]


def _node(value: Any) -> Any:
    if isinstance(value, dict):
        mapping = CommentedMap({name: _node(item) for name, item in value.items()})
        mapping.fa.set_block_style() if value else mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        items = CommentedSeq(map(_node, value))
        items.fa.set_flow_style()
        return items
    if isinstance(value, str):
        # Other programs read YAML 1.1, for which these words are not text either.
        bare = plain_value(value) == value and value.lower() not in ("yes", "no", "on", "off")
        return value if bare and value.isprintable() else DoubleQuotedScalarString(value)
    return str(value) if isinstance(value, Spelt) else json.dumps(value)


def _own_names(mapping: Any) -> list[str]:
    return [name for name, _ in mapping.non_merged_items()]


def _slots(parent: Any, name: str | int) -> Any:
    return parent.ca.items.setdefault(name, [None] * 4)


def _last_line(parent: Any, name: str | int) -> tuple[Any, int]:
    """Where the comment after an entry's last value is kept."""
    while isinstance(value := parent[name], CommentedMap | CommentedSeq):
        names: Sequence[str | int] = (
            _own_names(value) if isinstance(value, dict) else range(len(value))
        )
        if value.fa.flow_style() or not names:
            break
        parent, name = value, names[-1]
    return _slots(parent, name), 2 if isinstance(parent, dict) else 0


def _take_following(parent: Any, name: str) -> str:
    slots, index = _last_line(parent, name)
    if slots[index] is None:
        return ""
    same_line, _, following = slots[index].value.partition("\n")
    if isinstance(parent[name], LiteralScalarString | FoldedScalarString):
        same_line, following = "", " " * slots[index].column + slots[index].value
    slots[index] = CommentToken(same_line + "\n", slots[index].start_mark) if same_line else None
    return str(following)


def _put_following(parent: Any, name: str, following: str) -> None:
    if following:
        slots, index = _last_line(parent, name)
        slots[index] = slots[index] or _comment("\n")
        slots[index].value += following


def _comment(text: str) -> Any:
    return CommentToken(text, CommentMark(0))


def _indented(token: Any) -> str:
    return str(" " * token.column + token.value)
