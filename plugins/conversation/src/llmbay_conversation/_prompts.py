"""Begin a turn: check its prompt, and clear away what would sink it."""

from itertools import pairwise

from llmbay import Input, LLMError, Message, Text, paired, to_messages

from ._entries import Entry, MediaLeftOut, Prompted, Undone
from ._history import History
from ._results import given_up


def as_prompt(given: Input) -> list[Message]:
    """Refuse what no model would take, since it would stay in the history."""
    messages = to_messages(given)
    blocks = messages[-1].blocks if messages and messages[-1].role == "user" else ()
    if all(isinstance(block, Text) and not block.text.strip() for block in blocks):
        raise LLMError(
            "A prompt must end with a user message that is not empty. To carry on without one, "
            "call run() with no prompt.",
            code="invalid_request",
        )
    return list(paired(tuple(messages)))


def opening_entries(messages: list[Message], history: History) -> list[Entry]:
    """What was refused would be sent again with every prompt, so it goes first."""
    entries: list[Entry] = []
    turn = history.turn
    if history.too_big:
        turn -= 1 + history.imported_with_prompt
        entries += map(Undone, range(history.turn, turn, -1))
    elif history.refused_media_from is not None:
        entries.append(MediaLeftOut(history.refused_media_from))
    entries += given_up(history.open_calls)
    *imported, latest = _turns(messages)
    entries += [Prompted(n, each, imported=True) for n, each in enumerate(imported, turn + 1)]
    return [*entries, Prompted(turn + len(imported) + 1, latest, imported_with=len(imported))]


def what_a_new_prompt_does(history: History) -> str | None:
    """Words to add to the error of a refused step."""
    if history.too_big:
        return "This prompt can be tried again, and a new one will take its place."
    if history.refused_media_from is not None:
        which = "latest" if history.refused_media_from else "conversation's"
        return (
            f"run() tries again. A new prompt goes on without the {which} images and documents, "
            "and undo() takes the turn back."
        )
    return None


def _turns(messages: list[Message]) -> list[list[Message]]:
    """Split a history before each user message that follows an answer."""
    turns = [[messages[0]]]
    for before, message in pairwise(messages):
        if before.role in ("assistant", "tool") and message.role in ("user", "system"):
            turns.append([])
        turns[-1].append(message)
    return turns
