"""Shorten one message to a size, keeping its head, its tail and the lines that report errors."""

import re
from collections.abc import Sequence

from llmbay import Document, Image, Message, Opaque, Text, ToolResult

from .._counting.counter import Counter

_ERROR_WORD = re.compile(r"(?i)error|exception|traceback|fail|fatal|panic|denied|错误|失败")
_ERROR_LINE_REACH = 120  # characters on each side of the word
_CUT = "\n[... {:,} characters cut ...]\n"
_CUT_EXCEPT_LINES = "\n[... {:,} characters cut, but for these lines:]\n{}\n[...]\n"
_ATTACHMENTS_CUT = "[... {} images or documents cut ...]\n"


def markers_size(counter: Counter) -> int:
    """The size of a tool result that has been cut down to its markers."""
    markers = counter.text(_ATTACHMENTS_CUT.format(9999)) + counter.text(_CUT.format(999_999_999))
    return counter.per_result + markers + 2


def share_out(room: int, sizes: Sequence[int], floors: Sequence[int]) -> list[int]:
    """Give each item its floor and an equal part of the rest. What one leaves goes to others."""
    shares, spare = list(floors), max(0, room - sum(floors))
    by_need = sorted(range(len(sizes)), key=lambda i: sizes[i] - floors[i])
    for served, i in enumerate(by_need):
        extra = min(sizes[i] - floors[i], spare // (len(sizes) - served))
        shares[i] += extra
        spare -= extra
    return shares


def shorten(message: Message, limit: int, counter: Counter) -> Message:
    """Cut a message to `limit` tokens, which must allow `markers_size` for each block."""
    key = counter.key, "shortened"
    earlier: tuple[int, Message] | None = message.memo.get(key)
    if earlier and earlier[0] == limit:
        return earlier[1]
    room = limit - counter.per_message
    if results := [block for block in message.blocks if isinstance(block, ToolResult)]:
        sizes, smallest = list(map(counter.block, results)), markers_size(counter)
        shares = share_out(room, sizes, [min(size, smallest) for size in sizes])
        kept = [
            result if size == share else _shorten_result(result, share, counter)
            for result, size, share in zip(results, sizes, shares, strict=True)
        ]
        shortened = Message("tool", tuple(kept))
    else:
        text = Text(shorten_text(message.text, room, counter))
        shortened = Message(message.role, (text,), name=message.name)
    message.memo[key] = limit, shortened
    return shortened


def _shorten_result(result: ToolResult, limit: int, counter: Counter) -> ToolResult:
    rest: list[Text | Image | Document | Opaque] = [
        b for b in result.content if not isinstance(b, Text)
    ]
    if rest and sum(map(counter.block, rest)) > limit - markers_size(counter):
        rest = [Text(_ATTACHMENTS_CUT.format(len(rest)))]
    room = limit - counter.per_result - sum(map(counter.block, rest))
    whole = "\n".join(block.text for block in result.content if isinstance(block, Text))
    text = [Text(shorten_text(whole, room, counter))] if whole else []
    return ToolResult(result.call_id, (*text, *rest), result.is_error)


def shorten_text(text: str, limit: int, counter: Counter) -> str:
    """Cut a text to `limit` tokens. If that is too few, only the marker is left."""
    shortened, keep = text, len(text)
    while keep and (size := counter.text(shortened)) > limit:
        keep = int(keep * min(0.95, max(0, limit) / size))
        shortened = _excerpt(text, keep)
    return shortened


def _excerpt(text: str, keep: int) -> str:
    """Keep `keep` characters of the text, with a marker where the rest was."""
    edge = keep // 4
    lines = "\n".join(_error_lines(text, edge, len(text) - edge, keep // 2))
    edge = (keep - len(lines)) // 2
    head, tail = text[:edge], text[len(text) - edge :]
    if "\n" in head[edge // 2 :]:
        head = head.rpartition("\n")[0]
    if "\n" in tail[: edge // 2]:
        tail = tail.partition("\n")[2]
    gone = len(text) - len(head) - len(tail)
    return head + (_CUT_EXCEPT_LINES.format(gone, lines) if lines else _CUT.format(gone)) + tail


def _error_lines(text: str, start: int, stop: int, room: int) -> list[str]:
    lines: dict[str, None] = {}
    while room > 0 and (word := _ERROR_WORD.search(text, start, stop)):
        reach = min(_ERROR_LINE_REACH, room)
        before = text[max(start, word.start() - reach // 2) : word.start()].rpartition("\n")[2]
        after = text[word.start() : word.end() + reach].partition("\n")[0]
        start = word.start() + len(after)
        if (line := (before + after)[:room]) not in lines:
            lines[line] = None
            room -= len(line) + 1
    return list(lines)
