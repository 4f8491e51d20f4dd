"""The journal of a named conversation. A write returns once its entries are on the disk.

A writer numbers its rows on from the last that it has seen, so the database refuses them if
somebody else was quicker. It then reads what is new and decides again. A turn holds one connection,
which also holds its lock: a turn that has lost the lock has lost the means to write. An idle
conversation holds nothing of its own.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial

import msgspec

from llmbay import LLMError
from llmbay_database import Conflict, Connection, DatabaseError, Worker

from ._entries import Entry, decode, encode
from ._errors import ConversationBusy, JournalError
from ._history import History
from ._journal import Decide, Journal
from ._stores import Store

_DAMAGED = "it is damaged, or a newer llmbay wrote it ({}). Restore it, or upgrade llmbay"


class StoredJournal(Journal):
    _worker: Worker
    """The thread that does the present turn's reading and writing."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._held: Connection | None = None
        self._last_id, self._last_time = 0, 0.0

    def update(self, decide: Decide) -> None:
        if not (self._held or self._store.database.may_exist()):
            decide(self.history)  # if it raises, no empty journal is left behind
        self._use(partial(self._insert, decide))

    def writer_for_this_turn(self) -> Callable[[Entry], None]:
        held = self._held

        def write(entry: Entry) -> None:
            if held and held.lost:
                raise self._error("the connection was lost. Call run() to carry on")
            self.write(entry)

        return write

    def entries(self) -> list[tuple[float, Entry]]:
        store = self._store
        if not store.database.may_exist():
            return []
        rows = self._use(lambda connection: connection.query(store.rows_from, [*store.key, 0]))
        return [(at, self._decoded(text)) for _, at, text in rows]

    @contextmanager
    def current(self) -> Iterator[History]:
        with self._lock:
            if self._held:
                self._use(self._catch_up)
            elif self._store.database.may_exist():
                self._use(lambda connection: None)
            yield self.history

    @contextmanager
    def driving(self) -> Iterator[None]:
        with super().driving(), ExitStack() as held:
            self._hold(held)
            yield

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        # The worker leaves `driving` too, after all that was queued, even if nobody waits for it.
        worker, held = Worker(), ExitStack()
        try:
            await worker.run(lambda: held.enter_context(self.driving()))
            self._worker = worker
            yield
        finally:
            released = worker.run(held.close)
            worker.stop()
            await released

    async def aupdate(self, decide: Decide) -> None:
        await self._worker.run(partial(self.update, decide))

    def append_soon(self, entry: Entry) -> None:
        self._worker.run(partial(self.write, entry)).cancel()

    async def refresh(self) -> None:
        await self._worker.run(partial(self._use, self._catch_up))

    def _hold(self, held: ExitStack) -> None:
        name = self._store.name
        try:
            connection = held.enter_context(self._store.database.connect())
            if not connection.try_lock(f"conversation {name}"):
                raise ConversationBusy(
                    f"The conversation {name!r} is in use: another process, or another object "
                    "in this one, is in the middle of a turn. Wait for that to end, or stop it.",
                    code="invalid_request",
                )
        except DatabaseError as error:
            raise self._error(error) from error
        held.callback(self._set_held, None)
        self._set_held(connection)
        self._use(self._catch_up)

    def _set_held(self, connection: Connection | None) -> None:
        with self._lock:
            self._held = connection

    def _use[T](self, work: Callable[[Connection], T]) -> T:
        """Work on the turn's connection, or else on a new one, with the history up to date."""
        try:
            with self._lock:
                if self._held:
                    return work(self._held)
                with self._store.database.connect() as connection:
                    self._catch_up(connection)
                    return work(connection)
        except DatabaseError as error:
            raise self._error(error) from error

    def _insert(self, decide: Decide, connection: Connection) -> None:
        while entries := decide(self.history):
            now, first = time.time(), self._last_id + 1
            rows = [(n, now, encode(entry).decode()) for n, entry in enumerate(entries, first)]
            try:
                connection.write(self._store.insert, [(*self._store.key, *row) for row in rows])
            except Conflict as conflict:
                self._catch_up(connection)
                if self._last_id < first:
                    raise self._error(_DAMAGED.format(conflict)) from conflict
            else:
                return self._apply(rows)

    def _catch_up(self, connection: Connection) -> None:
        """Apply the entries that are new, whoever wrote them."""
        rows = connection.query(self._store.rows_from, [*self._store.key, self._last_id])
        if self._last_id and not (rows and rows.pop(0)[:2] == (self._last_id, self._last_time)):
            raise self._error("it was deleted or replaced. Open the conversation again")
        self._apply(rows)

    def _apply(self, rows: list[tuple[int, float, str]]) -> None:
        for number, at, text in rows:
            if number != self._last_id + 1 or not isinstance(at, float):
                raise self._error(_DAMAGED.format(f"entry {self._last_id + 1} is missing"))
            try:
                self.history.apply(self._decoded(text))
            except IndexError as error:
                raise self._error(_DAMAGED.format(f"entry {number} is out of place")) from error
            self._last_id, self._last_time = number, at

    def _decoded(self, text: str) -> Entry:
        try:
            entry: Entry = decode(text)
        except (msgspec.DecodeError, LLMError, TypeError, UnicodeError) as error:
            raise self._error(_DAMAGED.format(error)) from error
        return entry

    def _error(self, reason: object) -> JournalError:
        name, database = self._store.name, self._store.database
        return JournalError(
            f"The journal of {name!r} in {database} cannot be used: {reason}.", "invalid_request"
        )
