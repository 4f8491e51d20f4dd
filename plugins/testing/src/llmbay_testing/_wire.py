"""An `Answer` as each protocol sends it: in server-sent events, or in one body."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from llmbay_answer_writers import AnswerWriter, writer_for

from ._gemini import gemini_body, gemini_events
from ._script import Answer

Frames = Iterator[tuple[bytes, bool]]
"""Each event, and whether it is one of the answer's deltas."""


def _frame(payload: dict[str, Any], is_delta: bool = False) -> tuple[bytes, bool]:
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    data = json.dumps(payload, ensure_ascii=False)
    return f"{name}data: {data}\n\n".encode(errors="backslashreplace"), is_delta


def _write(writer: AnswerWriter, answer: Answer, number: int) -> Iterator[bool]:
    """Stops after each piece, and says whether that was a delta."""
    writer.start(answer.usage)
    yield False
    for text in answer.reasoning:
        writer.reasoning(text)
        yield True
    for text in answer.texts:
        writer.text(text, is_refusal=answer.finish == "refusal")
        yield True
    for call in answer.numbered_calls(number):
        writer.call(str(call.id), call.name)
        for fragment in call.fragments():
            writer.arguments(fragment)
            yield True
    writer.end(answer.finish, answer.usage)
    yield False


def _writer(protocol: str, model: str, number: int) -> AnswerWriter:
    writer = writer_for(protocol, model, str(number))
    writer.default_signature = f"{'encrypted' if protocol == 'responses' else 'signed'}-{number}"
    return writer


def _stream(protocol: str, answer: Answer, model: str, number: int) -> Frames:
    writer = _writer(protocol, model, number)
    for is_delta in _write(writer, answer, number):
        *leading, last = writer.events
        writer.events = []
        yield from map(_frame, leading)
        yield _frame(last, is_delta)
    if writer.closing_line:
        yield writer.closing_line, False


def _body(protocol: str, answer: Answer, model: str, number: int) -> dict[str, Any] | None:
    """None if a call's arguments are of a kind that only a stream can carry."""
    writer = _writer(protocol, model, number)
    list(_write(writer, answer, number))
    try:
        plain = json.dumps(writer.body(), default=lambda raw: json.loads(bytes(raw)))
    except ValueError, RecursionError:
        return None
    return dict(json.loads(plain))


def gemini(answer: Answer, model: str, number: int) -> Frames:
    *deltas, ending = gemini_events(answer, model, number)
    yield from (_frame(delta, True) for delta in deltas)
    yield _frame(ending)


_PROTOCOL_BY_PATH = {"completions": "chat", "responses": "responses", "messages": "anthropic"}
STREAMS: dict[str, Callable[[Answer, str, int], Frames]] = {
    **{path: partial(_stream, protocol) for path, protocol in _PROTOCOL_BY_PATH.items()},
    "gemini": gemini,
}
BODIES: dict[str, Callable[[Answer, str, int], dict[str, Any] | None]] = {
    **{path: partial(_body, protocol) for path, protocol in _PROTOCOL_BY_PATH.items()},
    "gemini": gemini_body,
}
