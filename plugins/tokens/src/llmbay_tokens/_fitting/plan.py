"""Decide what to cut, from sizes alone.

The history is replayed turn by turn, and each time it outgrows the budget it is cut well below.
A longer history therefore repeats the earlier cuts, with no state kept between calls. What is sent
begins the same way until the next cut, so the vendor's prompt cache stays useful.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from llmbay import Request

from .._counting.counter import Counter
from .shorten import markers_size, share_out

_STEP = 0.25  # A cut frees this share of what the system prompt and first task leave.
_MOST_OLD_RESULT = 500  # An old tool result is shortened to at most this many tokens.


class Plan:
    def __init__(self, request: Request, counter: Counter, budget: int, marker: int) -> None:
        """`marker` is the size of the message that stands in for dropped turns."""
        messages, self._appended = request.messages, request.appended
        self.whole = counter.sizes(messages)
        self.sizes = list(self.whole)
        """The tokens that each message may take, or 0 if it is dropped."""
        self.dropped: list[int] = []
        self.total = 0
        self._messages, self._budget, self._marker = messages, budget, marker
        self._framing, self._per_block = counter.per_message, markers_size(counter)
        self._old_turns: deque[range] = deque()
        self._old_results: deque[int] = deque()
        self._latest = self._first_task = self._current_task = range(0)
        self._cuttable = budget
        self.cuts_anything = sum(self.whole) > budget
        if self.cuts_anything:
            self._replay()
        else:
            self.total = sum(self.whole)

    def shorten_system(self) -> None:
        self._share([i for i, message in enumerate(self._messages) if message.role == "system"])

    def _turns(self) -> Iterator[range]:
        """A turn is a message with the tool results that follow it. They stay or go together.

        What middleware has appended, such as a repair, counts among the last turn's results.
        """
        given = self._messages[: len(self._messages) - self._appended]
        starts = [i for i, message in enumerate(given) if message.role != "tool"]
        return (range(*bounds) for bounds in pairwise([*starts, len(self._messages)]))

    def _replay(self) -> None:
        for turn in self._turns():
            role, size = self._messages[turn.start].role, sum(self.whole[turn.start : turn.stop])
            if role != "system":
                if self._latest and self._latest != self._first_task:
                    self._old_turns.append(self._latest)
                    self._old_results.extend(self._latest[1:])
                self._latest = turn
            if role == "user":
                self._first_task, self._current_task = self._first_task or turn, turn
            if role == "system" or turn is self._first_task:
                self._cuttable -= size
            self.total += size
            if self.total > self._budget:
                self._cut_below_budget()

    def _cut_below_budget(self) -> None:
        step = max(0, int(self._cuttable * _STEP))
        self._shorten_old_results(self._budget - step)
        if self.total > self._budget:
            # The model has yet to read the latest results, so old turns go before they get tiny.
            self._share(self._latest[1:], room=step)
            if self.total > self._budget:
                self._drop_old_turns(self._budget - step)
            self._share(self._latest[1:])

    def _shorten_old_results(self, goal: int) -> None:
        stub = min(_MOST_OLD_RESULT, max(self._cuttable // 8, 3 * self._per_block))
        while self._old_results and self.total > goal:
            i = self._old_results[0]
            size, smallest = self.sizes[i], max(stub, self._floor(i))
            self._resize(i, min(size, max(smallest, size - (self.total - goal))))
            if self.sizes[i] <= smallest:
                self._old_results.popleft()

    def _drop_old_turns(self, goal: int) -> None:
        turns, kept = self._old_turns, []
        while turns and (self.total > goal or self._is_a_lone_answer(turns[0])):
            turn = turns.popleft()
            if turn == self._current_task:
                kept.append(turn)
                continue
            neighbours = [i for i in (turn.start - 1, turn.stop) if i >= 0 and not self.sizes[i]]
            self.total += self._marker * (1 - len(neighbours))  # one marker for each gap
            self.dropped += turn
            for i in turn:
                self._resize(i, 0)
        turns.extendleft(kept)

    def _is_a_lone_answer(self, turn: range) -> bool:
        return len(turn) == 1 and self._messages[turn.start].role == "assistant"

    def _share(self, indexes: Sequence[int], room: int | None = None) -> None:
        """Share `room` among these messages; by default, all that the others leave."""
        if room is None:
            room = self._budget - self.total + sum(self.sizes[i] for i in indexes)
        wanted, floors = [self.whole[i] for i in indexes], list(map(self._floor, indexes))
        for i, share in zip(indexes, share_out(room, wanted, floors), strict=True):
            self._resize(i, share)

    def _floor(self, i: int) -> int:
        return min(self.whole[i], self._framing + self._per_block * len(self._messages[i].blocks))

    def _resize(self, i: int, size: int) -> None:
        self.total += size - self.sizes[i]
        self.sizes[i] = size
