"""One watched file of keys. Malformed, it keeps its last good keys; left blank, it loses them."""

import re
from collections.abc import Callable
from pathlib import Path

from llmbay import Credential, Generation, Host, Route
from llmbay_files import FileError, Reading, WatchedFile

from ._formats import Entries, as_credential, unavailable

_REVOKED_AFTER = 3.0  # seconds; an editor or a script may empty a file on its way to saving it


class KeyFile:
    """`parse` gets the text and the last good entries. `label` names the file in `status()`."""

    def __init__(
        self,
        host: Host,
        path: Path,
        parse: Callable[[str, Entries], Entries | None],
        label: str,
        private: bool = False,
    ) -> None:
        self.file: WatchedFile[Entries] = WatchedFile(
            path,
            lambda text: parse(text, self.file.reading.value or {}),
            self._changed,
            private=private,
            cleared_after=_REVOKED_AFTER,
        )
        self._host, self._label = host, label
        self._last_sound: Generation | None = None

    def _changed(self, reading: Reading[Entries]) -> None:
        # With nothing good to keep, the fault is for the requests that need a key to report.
        self._host.set_fault(self._label, None if reading.value is None else reading.fault)

    def find(self, name: str, origin: str | None, route: Route | None) -> Credential | None:
        entries, fault = self.file.reading
        stored = entries.get(name) if entries else None
        if fault is None:
            self._last_sound = self._host.generation
        elif entries is None or not (isinstance(stored, dict) or self._has_stayed(route)):
            # The edit that was refused may well hold the key for the new endpoint.
            raise unavailable(name, fault)
        if isinstance(stored, FileError):
            raise unavailable(name, str(stored))
        key = as_credential(stored, origin)
        if key and re.fullmatch(r"\$\{\w+\}", key.reveal()):
            raise unavailable(name, f"{self.file.path}: ${{...}} is not expanded; write the key.")
        return key

    def _has_stayed(self, route: Route | None) -> bool:
        """Whether the route is where it was when the file was last sound."""
        if route is None or self._last_sound is None:
            return False
        now = (route.chosen_from or route) if route.position is None else route
        then = self._last_sound.routes.get(route.name)
        return then is not None and any(each.base_url == now.base_url for each in then.endpoints)
