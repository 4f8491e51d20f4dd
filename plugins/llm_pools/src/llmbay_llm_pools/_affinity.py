"""Remember which endpoint gave an answer, so that the conversation finds its prompt cache there.

A conversation is known by its own history, whoever keeps that. Prompts that only share a system
message or written examples continue no answer, so they are spread like any others.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice

from llmbay import Message, Request

from ._load import Member

_MOST_REMEMBERED = 32_768
_ANSWERS_BACK = 3  # The latest may have been interrupted or edited.


class Affinity:
    def __init__(self) -> None:
        self._homes: OrderedDict[int, Member] = OrderedDict()

    def remember(self, request: Request, answer: Message, member: Member) -> None:
        asked = len(request.messages) - request.appended
        self._homes[_mark(request, asked, answer)] = member
        if len(self._homes) > _MOST_REMEMBERED:
            self._homes.popitem(last=False)

    def home_of(self, request: Request) -> Member | None:
        messages = request.messages
        answers = (n for n in range(len(messages) - 1, 0, -1) if messages[n].role == "assistant")
        for position in islice(answers, _ANSWERS_BACK):
            if home := self._homes.get(_mark(request, position, messages[position])):
                return home
        return None


def _mark(request: Request, position: int, answer: Message) -> int:
    """It takes the same time for a history of any length, and holds none of the text."""
    calls = tuple(call.id for call in answer.tool_calls)
    texts = _opening(request.messages), request.messages[position - 1].text, answer.text
    return hash((request.model, request.tenant, position, texts, calls))


def _opening(messages: Sequence[Message]) -> str:
    return next((message.text for message in messages if message.role == "user"), "")
