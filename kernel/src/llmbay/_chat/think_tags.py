"""Turn a `<think>` block at the very start of the text into reasoning. Elsewhere it is text."""

from typing import Literal

from .._core.results import Event
from .events import BlockEnd, Finish, ReasoningDelta, TextDelta, ToolCallDelta

_OPENING, _CLOSING = "<think>", "</think>"
_MOST_LEADING_SPACE = 64  # characters


class ThinkTags:
    """Text that may turn out to be part of a tag is held until the next delta decides."""

    __slots__ = ("_held", "place")

    def __init__(self) -> None:
        self._held = ""
        self.place: Literal["start", "thought", "gap", "answer"] = "start"

    def split(self, event: Event) -> list[Event]:
        """What to take in place of `event`. It need not be asked once `place` is the answer."""
        if type(event) is TextDelta:
            return self._take(event.text)
        if isinstance(event, (BlockEnd, ToolCallDelta, Finish)):
            return [*self._release(), event]
        return [event]

    def _take(self, text: str) -> list[Event]:
        text, self._held = self._held + text, ""
        events: list[Event] = []
        if self.place == "start":
            start = text.lstrip()
            if start.startswith(_OPENING):
                text, self.place = start.removeprefix(_OPENING), "thought"
            elif _OPENING.startswith(start) and len(text) <= _MOST_LEADING_SPACE:
                self._held = text
            else:
                self.place = "answer"
        if self.place == "thought":
            thought, closed, text = text.partition(_CLOSING)
            if closed:
                events += ReasoningDelta(thought), BlockEnd("reasoning")
                self.place = "gap"
            else:
                tag = thought.rfind("<")
                if tag >= 0 and _CLOSING.startswith(thought[tag:]):
                    thought, self._held = thought[:tag], thought[tag:]
                events.append(ReasoningDelta(thought))
        if self.place == "gap" and (text := text.lstrip()):
            self.place = "answer"
        if self.place == "answer":
            events.append(TextDelta(text))
        return events

    def _release(self) -> list[Event]:
        """What was held is no tag after all, since its block has ended."""
        held, self._held = self._held, ""
        if not held:
            return []
        return [ReasoningDelta(held) if self.place == "thought" else TextDelta(held)]
