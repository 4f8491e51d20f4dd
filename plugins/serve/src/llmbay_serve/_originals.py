"""Keep a client's history in the form in which it came, for all that middleware leaves alone."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from llmbay import Message


class Original(msgspec.Struct, frozen=True):
    """Entries of a client's history, and the messages that were read from them."""

    messages: tuple[Message, ...]
    entries: tuple[msgspec.Raw, ...] | None
    """None if they cannot go to a vendor as they are."""


def own_entries(
    originals: Sequence[Original],
    messages: tuple[Message, ...],
    write: Callable[[tuple[Message, ...]], list[Any]],
) -> list[Any]:
    """A history in the client's own entries. `write` gets each run of changed messages."""
    by_first: dict[Message, deque[Original]] = defaultdict(deque)
    for original in originals:
        by_first[original.messages[0]].append(original)
    entries: list[Any] = []
    position = changed_from = 0
    while position < len(messages):
        alike = by_first.get(messages[position])
        known = alike.popleft() if alike else Original((), None)
        end = position + len(known.messages)
        if known.entries is None or messages[position:end] != known.messages:
            position += 1
            continue
        if changed_from < position:
            entries += write(messages[changed_from:position])
        entries += known.entries
        position = changed_from = end
    return entries + write(messages[changed_from:]) if changed_from < position else entries
