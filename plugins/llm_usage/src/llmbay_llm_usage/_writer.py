"""The thread that does one database's writing, so that a call need not wait for its row.

Rows are written before reservations are decided, so a cap sees all that this kernel has spent.
"""

import asyncio
import logging
import threading
import time
from _queue import Empty, SimpleQueue  # gevent replaces those of `queue` with ones for one thread
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial

from llmbay import Host, LLMError, start_thread
from llmbay_database import Conflict, Connection, Database, DatabaseError

from ._backlog import BATCH, MOST_QUEUED, Backlog
from ._holds import Hold, refused, renew, reserve, write_off_expired
from ._tables import LOST, Attempt, add, release

_GATHERING = 0.2  # seconds for which rows are collected, to share one flush
_TRY_AGAIN_AFTER = 1.0  # seconds
_PATIENCE = 10.0  # seconds that a call waits for the database, or a flush for progress
_IDLE_CONNECTION = 300.0  # seconds


class Writer:
    def __init__(self, host: Host, database: Database, lease: float, may_be_killed: bool) -> None:
        self._host, self._database, self.lease = host, database, lease
        self._may_be_killed = may_be_killed
        self.backlog = Backlog()
        self.unfinished: dict[str, Callable[[], None]] = {}
        """For each attempt in flight, what adds its row as it stands."""
        self._asked: deque[tuple[Hold, futures.Future[LLMError | None]]] = deque()
        self._withdrawn: deque[str] = deque()
        self._flushes: deque[futures.Future[None]] = deque()
        self._held: set[str] = set()
        self._bell: SimpleQueue[bool] = SimpleQueue()
        """Each ring says whether the work is urgent."""
        self._is_idle = self._closing = False
        self._fault: str | None = None
        self._connection: Connection | None = None
        self._batches_written = 0
        self._upkeep_due = 0.0
        self._thread_id: int | None = None
        self._running = threading.Lock()
        self._start()

    def add(self, attempt: Attempt) -> None:
        self.backlog.add(attempt)
        is_urgent = attempt.hold or len(self.backlog) == BATCH
        if self._closing or (is_urgent and not self._fault):
            self._wake()
        elif self._is_idle:
            self._wake(is_urgent=False)

    async def reserve(self, hold: Hold) -> None:
        """Return once the hold is in the database, or raise why it is not."""
        if self._fault:
            raise _unavailable(hold)
        answer: futures.Future[LLMError | None] = futures.Future()
        self._asked.append((hold, answer))
        self._wake()
        try:
            async with asyncio.timeout(_PATIENCE):
                refusal = await asyncio.wrap_future(answer)
        except BaseException as error:
            if not answer.cancel():
                self._withdrawn.append(hold.attempt.id)
                self._wake()
            if not isinstance(error, TimeoutError):
                raise
            refusal = _unavailable(hold)
        if refusal:
            raise refusal

    def flush(self) -> None:
        """Block until the rows so far are written, or until writing has failed or stalled."""
        self._wait_for(self._begin_flush())

    async def make_safe(self) -> None:
        """Where no later moment can be counted on, wait until the rows so far are written."""
        if self._may_be_killed and self.backlog and not self._fault:
            await asyncio.wait([asyncio.wrap_future(self._begin_flush())], timeout=_PATIENCE)

    def close(self) -> None:
        for note in list(self.unfinished.values()):
            note()
        # Flushed first, because once the thread has ended, an exiting program can start no other.
        self.flush()
        self._flushes.append(ended := futures.Future[None]())
        self._closing = True
        self._bell.put(True)
        if not self.backlog:
            self._wait_for(ended)
        elif self._thread_id != threading.get_ident():
            # Not a record, since the plugins that would observe it are closing too.
            logging.getLogger("llmbay").warning(
                "The usage of %d attempts could not be written to %s, and is lost: %s.",
                len(self.backlog),
                self._database,
                self._fault or "it does not answer",
            )

    def _begin_flush(self) -> futures.Future[None]:
        self._flushes.append(done := futures.Future[None]())
        self._wake()
        return done

    def _wait_for(self, done: futures.Future[None]) -> None:
        if self._thread_id == threading.get_ident():  # the garbage collector is closing a kernel
            return
        progress = None
        while progress != self._batches_written and not done.done():
            progress = self._batches_written
            futures.wait([done], _PATIENCE)

    def _wake(self, is_urgent: bool = True) -> None:
        self._is_idle = False
        self._bell.put(is_urgent)
        self._start()  # the thread has ended if an attempt outlasted its kernel

    def _start(self) -> None:
        if self._running.acquire(blocking=False):
            start_thread(self._serve, "llmbay-usage")

    def _serve(self) -> None:
        self._thread_id, is_last = threading.get_ident(), False
        while not is_last:
            self._rest()
            is_last, flushes = self._closing, _drain(self._flushes)
            self._work()
            if is_last:
                self._disconnect()
            for flush in flushes:
                flush.set_result(None)
        self._thread_id = None
        self._running.release()
        if self._flushes or self._asked or (self.backlog and not self._fault):
            self._wake()

    def _rest(self) -> None:
        """Wait until there is work that should wait no longer."""
        self._is_idle, is_urgent = True, None
        has_work = self.backlog or self._held or self._fault
        if not has_work and (is_urgent := self._next_ring(_IDLE_CONNECTION)) is None:
            self._disconnect()
            is_urgent = self._next_ring(None)
        self._is_idle = False
        if not is_urgent:
            self._next_ring(_TRY_AGAIN_AFTER if self._fault else min(_GATHERING, self.lease / 3))
        while self._bell.qsize():
            self._bell.get()

    def _next_ring(self, seconds: float | None) -> bool | None:
        with suppress(Empty):
            return self._bell.get(timeout=seconds)
        return None

    def _work(self) -> None:
        asked, fault = _drain(self._asked), None
        # Taken after the reservations, or one could miss the row of the call just before it.
        batches = -(-len(self.backlog) // BATCH) + 1
        try:
            for _ in range(batches):
                self._write_batch()
            self._keep_up_holds()
            self._decide(asked)
        except Exception as error:  # whatever it is, this thread must live to write the rest
            fault = str(error) if isinstance(error, DatabaseError) else repr(error)
        self._set_fault(fault)
        for hold, answer in asked:
            with suppress(futures.InvalidStateError):  # it has been answered, or cancelled
                answer.set_result(_unavailable(hold))

    def _write_batch(self) -> None:
        if batch := self.backlog.next_batch():
            with suppress(Conflict):  # an earlier try was kept after all
                self._use(lambda connection: add(connection, batch))
            self._held.difference_update(attempt.hold for attempt in batch)
            self.backlog.written()
            self._batches_written += 1
            if batch[-1].outcome == LOST:
                message = (
                    f"More than {MOST_QUEUED:,} rows of usage were waiting to be written, so "
                    f"{batch[-1].count:,} attempts are in the ledger only as `lost`."
                )
                self._host.record("usage_lost", message, level=logging.WARNING)

    def _keep_up_holds(self) -> None:
        if withdrawn := _drain(self._withdrawn):
            self._held.difference_update(withdrawn)
            self._use(lambda connection: release(connection, withdrawn))
        if self._fault or time.monotonic() > self._upkeep_due:
            self._use(lambda connection: renew(connection, self._held, self.lease))
            self._use(write_off_expired)
            self._upkeep_due = time.monotonic() + self.lease / 3

    def _decide(self, asked: list[tuple[Hold, futures.Future[LLMError | None]]]) -> None:
        wanted = [(hold, answer) for hold, answer in asked if answer.set_running_or_notify_cancel()]
        for start in range(0, len(wanted), BATCH):
            holds, answers = zip(*wanted[start : start + BATCH], strict=True)
            refusals = self._use(partial(reserve, holds=holds, lease=self.lease))
            for hold, answer, refusal in zip(holds, answers, refusals, strict=True):
                if refusal is None:
                    self._held.add(hold.attempt.id)
                answer.set_result(refusal)

    def _use[T](self, work: Callable[[Connection], T]) -> T:
        """A connection that has been open for a while may be broken while its server is fine."""
        was_open = self._connection is not None
        self._connection = self._connection or self._database.connect()
        try:
            return work(self._connection)
        except Conflict:
            raise
        except DatabaseError:
            self._disconnect()
            if not was_open:
                raise
        return self._use(work)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _set_fault(self, fault: str | None) -> None:
        was_faulty, self._fault = bool(self._fault), fault
        if was_faulty == bool(fault) or self._closing:
            return
        if fault:
            message = (
                f"The usage ledger at {self._database} cannot be written: {fault}. Until it can, "
                f"capped tenants are refused, and up to {MOST_QUEUED:,} rows wait in memory."
            )
            self._host.record("usage_down", message, level=logging.WARNING)
        else:
            self._host.record("usage_back", f"The usage ledger at {self._database} is back.")


def _unavailable(hold: Hold) -> LLMError:
    # The cause is in the log, and not here, since a tenant may be shown this message.
    return refused(
        f"Tenant {hold.attempt.tenant!r} has a spending cap, and the usage ledger's database is "
        "not available. Nothing was sent. Try again shortly; the log has the cause.",
        retry_after=5,
    )


def _drain[T](items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]
