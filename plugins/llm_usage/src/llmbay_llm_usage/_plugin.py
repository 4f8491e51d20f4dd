"""The hooks, and the functions that other plugins call. No database is opened until it is used."""

import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import partial
from pathlib import Path
lazy from multiprocessing import current_process, parent_process, util

from llmbay import (
    AsyncKernel,
    BaseRequest,
    Event,
    Host,
    Kernel,
    LLMError,
    Middleware,
    Next,
    PluginError,
    Section,
    hookimpl,
)
lazy from llmbay_database import Database, DatabaseError

from ._settings import Cap, UsageSettings
lazy from ._metering import metered
lazy from ._tables import SCHEMA
lazy from ._totals import GROUPS, Total, add_up
lazy from ._writer import Writer

_BENEATH_ALL_SETTINGS = -100


class UsageLedger:
    """The plugin that writes the ledger and holds tenants to their caps."""

    name = "llm_usage"

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("usage", UsageSettings)

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        self._host, self._lock = host, threading.Lock()
        self._writers: dict[Path | str, Writer] = {}
        with ExitStack() as self._at_close:
            yield

    @hookimpl
    def llmbay_middleware(self, settings: UsageSettings) -> list[Middleware]:
        if not settings.is_needed:
            return []
        run = partial(self._run, settings, self._place(settings))
        return [
            Middleware("usage", run, phase="send", outside=["telemetry_attempt"], operations=["*"])
        ]

    def _run(
        self, settings: UsageSettings, place: Path | str, request: BaseRequest, call_next: Next
    ) -> AsyncIterator[Event]:
        cap = _cap_of(request, settings)
        if cap is None and settings.enabled is False:
            return call_next(request)
        if (writer := self._writers.get(place)) is None:
            with self._lock:
                if place not in self._writers:
                    self._writers[place] = self._open(place, settings.lease)
            writer = self._writers[place]
        writer.lease = settings.lease
        return metered(writer, cap, request, call_next)

    def _open(self, place: Path | str, lease: float) -> Writer:
        # A daemon of multiprocessing, such as a Pool's worker, is killed once it has its result.
        may_be_killed = current_process().daemon
        writer = Writer(self._host, Database(place, SCHEMA), lease, may_be_killed)
        self._at_close.callback(writer.close)
        if parent_process():
            # Any other worker of multiprocessing ends without closing its kernel.
            self._at_close.callback(util.Finalize(None, writer.flush, exitpriority=0).cancel)
        return writer

    def _place(self, settings: UsageSettings) -> Path | str:
        url = settings.database_url
        return url.get_secret_value() if url else self._host.home / "usage" / "usage.sqlite"


def enable_ledger(host: Host) -> None:
    """Turn the ledger on unless the settings say otherwise, and have `Cap` in `context=` heeded."""
    host.source("usage defaults", _BENEATH_ALL_SETTINGS).publish({"usage": {"caps": {}}})


def totals(
    kernel: Kernel | AsyncKernel | Host,
    *,
    by: Sequence[str] = (),
    since: date | None = None,
    until: date | None = None,
    tenant: str | None = None,
) -> list[Total]:
    """The sums from `since` up to, and without, `until`. This blocks."""
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    if unknown := [name for name in by if name not in GROUPS]:
        raise ValueError(f"Usage cannot be grouped by {unknown[0]!r}. Use {', '.join(GROUPS)}.")
    host = kernel if isinstance(kernel, Host) else kernel.host
    if (plugin := host.plugin(UsageLedger)) is None:
        raise PluginError("This kernel has no usage ledger. Load the plugin llm_usage.")
    place = plugin._place(host.generation.section("usage") or UsageSettings())
    if writer := plugin._writers.get(place):
        writer.flush()
    if not (database := Database(place, SCHEMA)).may_exist():
        return []
    try:
        with database.connect() as connection:
            return add_up(connection, by, since, until, tenant)
    except DatabaseError as error:
        raise DatabaseError(f"The usage ledger at {database} cannot be read: {error}.") from None


def _cap_of(request: BaseRequest, settings: UsageSettings) -> Cap | None:
    cap: Cap | None = request.context.get(Cap)
    if cap is None and request.tenant is not None:
        cap = (settings.caps or {}).get(request.tenant, settings.default_cap)
    if cap is None or (cap.per_day is None and cap.per_month is None):
        return None
    if request.tenant is None:
        raise LLMError("A Cap needs a tenant. Pass tenant= with it.", code="invalid_request")
    return cap
