"""Keep an unbound key with the endpoint that it was saved for.

An operator edits a URL and then saves its key. If the edit stands refused, the route is still at
the old URL. So until the settings are good, it keeps the key that it had.
"""

from __future__ import annotations

import logging
from typing import NamedTuple

from llmbay import Generation, Host, LLMError, Route, Secret
from llmbay_settings_file import Save


class Want(NamedTuple):
    """A key's name, and the origin that asks for it."""

    name: str
    origin: str | None

    def routes(self, generation: Generation) -> list[Route]:
        return [r for r in generation.routes.values() if (r.api_key_env, r.origin) == self]

    def has_moved(self, since: Generation, now: Generation) -> bool:
        """Whether it now goes to a URL that it did not go to before."""
        return not {r.base_url for r in self.routes(now)} <= {
            r.base_url for r in self.routes(since)
        }


class Pairs:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._keys: dict[Want, tuple[Secret, Generation]] = {}
        self._reported: set[Want] = set()

    def pair(self, want: Want, key: Secret, generation: Generation) -> None:
        self._keys[want] = key, generation

    def forget(self, want: Want) -> None:
        self._keys.pop(want, None)

    def renew(self, want: Want, key: Secret, generation: Generation) -> bool:
        """True if that is the key that it has had, which needs no further thought."""
        last = self._keys.get(want)
        if not last or last[0].reveal() != key.reveal():
            return False
        self.pair(want, key, generation)
        return True

    def choose(self, want: Want, key: Secret, latest: Save, earlier: Save | None) -> str:
        """A changed `key` or the last one. `earlier` is how the settings stood as it changed."""
        generation = self._host.generation
        if not (routes := want.routes(generation)):
            return key.reveal()  # the kernel will find that the route has moved, and not send it

        def refusal(save: Save) -> str | None:
            return next(filter(None, (save.refusal(route.name) for route in routes)), None)

        if not (fault := refusal(latest)) or (earlier and not refusal(earlier)):
            self.pair(want, key, generation)
            self._reported.discard(want)
            return key.reveal()
        advice = (
            f"Mend the settings, or keep the key only in credentials.yaml, bound to {want.origin}. "
            f"{fault}"
        )
        last = self._keys.get(want)
        if not last or want.has_moved(last[1], generation):
            raise LLMError(
                f"The key {want.name} may be meant for an endpoint in settings that stand refused. "
                f"Nothing was sent. {advice}",
                code="missing_credential",
            )
        if want not in self._reported:
            self._reported.add(want)
            message = (
                f"The key {want.name} has changed while its route's settings stand refused, so "
                f"the earlier key stays in use. {advice}"
            )
            self._host.record("key_held", message, level=logging.WARNING, name=want.name)
        return last[0].reveal()
