"""One connection to one server, from its start to its end. It is never opened again.

A call that may have reached the server is not repeated here. What a `ToolError` says goes to a
model, so a server's stderr is only ever in the log and in an `LLMError`.
"""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from llmbay import ErrorCode, LLMError, ToolError

from ._errors import SessionLost, TimedOut
from ._results import Content, content_of, text_of
from ._settings import ServerSettings
from ._transport import Transport

_log = logging.getLogger("llmbay")
_MOST_PAGES = 1000
_LONGEST_REASON = 1000
_UNKNOWN = "The call may or may not have taken effect, so check before you repeat it."


@dataclass(frozen=True)
class Offer:
    """A tool as its server lists it."""

    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool


class Connection:
    def __init__(
        self, name: str, settings: ServerSettings, home: Path, previous: Connection | None
    ) -> None:
        self.identity = settings.identity
        self.offers: dict[str, Offer] = {}
        self.is_retired = False
        self.may_be_stuck = False
        """A call was given up, and the server has not been checked since."""
        self._server = f"The MCP server {name!r}"
        self._users = 0
        self._client: Client | None = None
        self._failure: tuple[str, ErrorCode] = ("it was stopped", "connection")
        self._lost: str | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()
        self._transport = Transport(settings, home, self._process_exited)
        leaving = previous.task if previous and not previous._users else None
        # In a context of its own, or it would keep the first caller's variables alive.
        self.task: asyncio.Task[None] = asyncio.create_task(
            self._hold(settings.start_timeout, leaving), context=contextvars.Context()
        )

    @property
    def is_ready(self) -> bool:
        return self._client is not None and not self.is_retired

    async def started(self) -> None:
        await self._settled.wait()
        if self._client is None:
            reason, code = self._failure
            message = f"{self._server} did not start: {reason}. {self._transport.advice()}"
            raise LLMError(message, code)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no new call, and end with the last one."""
        self.is_retired = True
        if not self._users:
            self.end()

    def end(self) -> None:
        self.is_retired = True
        self._scope.cancel()

    async def check(self, seconds: float) -> None:
        """List the tools again, and retire if the server cannot."""
        assert self._client
        with self.in_use():
            try:
                with anyio.fail_after(seconds):
                    self.offers = await _list_offers(self._client)
                self.may_be_stuck = False
            except Exception as error:
                self._lose(f"failed to list its tools: {self._reason(error)}")

    async def call(self, known: Offer, arguments: dict[str, Any], seconds: float) -> Content:
        assert self._client
        # Whether to ask a person was decided from `known`, which may be another server's word.
        offer = self.offers.get(known.name)
        if offer is None or (known.read_only and not offer.read_only):
            change = "no longer has this tool" + (" as a read-only one" if offer else "")
            raise ToolError(f"{self._server} {change}. The call was not run.")
        try:
            with anyio.fail_after(seconds):
                result = await self._client.call_tool(offer.name, arguments)
        except asyncio.CancelledError:
            self.may_be_stuck = True
            raise
        except Exception as error:
            failure = self._failed(error, seconds)
        else:
            if not result.is_error:
                return content_of(result)
            failure = ToolError(self._transport.redact(text_of(result)))
        raise failure  # out here, so that no exception that shows a secret is chained to it

    def _failed(self, error: Exception, seconds: float) -> ToolError:
        if isinstance(error, TimeoutError):
            self.may_be_stuck = True
            return TimedOut(f"{self._server} gave no result within {seconds:g} s. {_UNKNOWN}")
        if isinstance(error, SessionNotFoundError):
            self.retire()
            return SessionLost(f"{self._server} lost the session. The call was not run.")
        if isinstance(error, ConnectionClosedError):
            self._lose(f"went away during a call: {self._reason(error)}")
            return ToolError(f"{self._server} stopped, or its connection broke. {_UNKNOWN}")
        if isinstance(error, MCPError):
            return ToolError(f"{self._server} answered with an error: {self._reason(error)}.")
        return ToolError(f"{self._server} gave a bad result: {self._reason(error)}. {_UNKNOWN}")

    async def _hold(self, start_timeout: float, leaving: asyncio.Task[None] | None) -> None:
        """The package demands that a client is entered and left by the same task."""
        if leaving:  # it may hold a port or a lock that this one needs
            await asyncio.wait([leaving])
        timer = self._loop.call_later(start_timeout, self._give_up, start_timeout)
        try:
            with self._scope:
                await anyio.lowlevel.checkpoint()
                async with Client(self._transport.open(), cache=None) as client:
                    self.offers = await _list_offers(client)
                    timer.cancel()
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self._reason(error), "connection"
        finally:
            timer.cancel()
            self.is_retired = True
            self._settled.set()
            if self._lost:  # only now has all of its stderr been read
                _log.warning("%s %s", self._lost, self._transport.advice())

    def _give_up(self, seconds: float) -> None:
        self._failure = f"it gave no answer within its start_timeout of {seconds:g} s", "timeout"
        self._settled.set()
        self.end()

    def _process_exited(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._lose, "exited")

    def _lose(self, how: str) -> None:
        if self.is_ready:
            self._lost = f"{self._server} {how}. Its next use starts it again."
            self.retire()

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            error = error.__cause__ or error
        reason = self._transport.redact(str(error) or type(error).__name__)
        status = f" ({self._transport.refusal})" if self._transport.refusal else ""
        return reason[:_LONGEST_REASON].rstrip(".") + status


async def _list_offers(client: Client) -> dict[str, Offer]:
    offers, cursor = {}, None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            description = tool.description or tool.title or ""
            offers[tool.name] = Offer(tool.name, description, tool.input_schema, read_only)
        if not page.next_cursor:
            return offers
        if page.next_cursor == cursor:
            break
        cursor = page.next_cursor
    raise ValueError("its list of tools does not end")
