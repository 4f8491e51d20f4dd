"""Turn generated tokens into deltas: reasoning apart from the answer, and no stop string."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from transformers import TextStreamer

from llmbay import Delta, ReasoningDelta, TextDelta

_THINK = "<think>"
# Most reasoning models use these tags, so they are assumed if the tokenizer describes no format.
_THINK_TAGS = {
    "start_anchor_pattern": r"\A",
    "fields": {
        "thinking": {"open_pattern": rf"\A\s*{_THINK}", "close_pattern": r"</think>\s*"},
        "content": {},
    },
}


class DeltaStreamer(TextStreamer):  # type: ignore[misc, unused-ignore]
    """The streamer for `generate`. `ended` is set once the model or a stop string ends the text."""

    def __init__(
        self,
        tokenizer: Any,
        prompt: str,
        end_tokens: Collection[int],
        stops: Iterable[str],
        emit: Callable[[Delta], None],
    ) -> None:
        super().__init__(tokenizer, skip_prompt=True, clean_up_tokenization_spaces=False)
        self.ended = False
        self._end_tokens, self._stops, self._emit = end_tokens, list(filter(None, stops)), emit
        self._held = ""
        if tokenizer.response_template:
            self._parser = tokenizer.get_response_parser(prefix=prompt)
        else:
            begun = _THINK if prompt.rstrip().endswith(_THINK) else ""
            self._parser = tokenizer.get_response_parser(_THINK_TAGS, prefix=begun)

    def put(self, value: Any) -> None:
        if not self.next_tokens_are_prompt and value.item() in self._end_tokens:
            self.end()  # type: ignore[no-untyped-call, unused-ignore]
            self.ended = True
        else:
            super().put(value)  # type: ignore[no-untyped-call, unused-ignore]

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if self.ended:
            return
        events = self._parser.feed(text) + (self._parser.finalize()[1] if stream_end else [])
        for event in events:
            if event["type"] != "region_chunk" or self.ended:
                continue
            if event["field"] in ("thinking", "reasoning", "reasoning_content"):
                self._emit(ReasoningDelta(event["text"]))
            else:
                self._answer(self._held + event["text"])
        if stream_end and self._held:
            self._emit(TextDelta(self._held))

    def _answer(self, text: str) -> None:
        """Emit `text` up to a stop string, and hold back an end that may be the start of one."""
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            text, self._held, self.ended = text[: min(found)], "", True
        else:
            begun = (
                i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops)
            )
            safe = next(begun, len(text))
            text, self._held = text[:safe], text[safe:]
        if text:
            self._emit(TextDelta(text))
