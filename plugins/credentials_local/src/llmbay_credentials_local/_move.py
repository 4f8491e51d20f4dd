"""Move a route's endpoint and its key as one step.

The key is stored first, under a name that no process has in its settings or its environment. One
write to the settings then changes `base_url` and `api_key_env` together. So whichever file a
process notices first, and wherever this is interrupted, each URL has only ever had one key.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping

from llmbay import AsyncKernel, Kernel, SettingsError
from llmbay_settings_file import Config

from ._formats import Stored, checked_key, checked_origin
from ._places import FILE_NAME, change_keys

_KEPT_FOR = 3600  # seconds
_MOST_KEPT = 50


def set_route(
    route: str,
    base_url: str,
    key: str | None,
    *,
    provider: str | None = None,
    kernel: Kernel | AsyncKernel | None = None,
) -> str | None:
    """Return the name under which `key` is stored. With None, the route sends no key.

    `provider` names the section in which to create the route, if there is none of that name yet.
    """
    config, origin = Config(kernel), checked_origin(base_url)
    heading = config.route(route) or (provider and (provider, "routes", route))
    if not heading:
        raise SettingsError(
            f"There is no route {route!r}. `llmbay status` lists them. To create it, name its "
            "provider, as with --provider openai."
        )
    if provider and provider != heading[0]:
        raise SettingsError(f"Route {route!r} belongs to {heading[0]}. Leave out --provider.")
    url_field, name_field = (*heading, "base_url"), (*heading, "api_key_env")

    def leave_no_headers(old_settings: str) -> None:
        present = config.destination(heading)
        if (fields := present.header_fields) and present.origin != origin:
            raise SettingsError(
                f"Route {route!r} has extra_headers, which may be secrets and would go to "
                f"{origin}. Nothing was changed. Run `llmbay config unset {' '.join(fields)}`, "
                "move the route, and then set the headers that the new endpoint needs."
            )

    if key is None:
        config.update(
            {url_field: base_url, name_field: None},
            must_go_live=True,
            before_saving=leave_no_headers,
        )
        return None
    secret, stem = checked_key(key), f"KEY_{re.sub('[^A-Z0-9]', '_', route.upper())[:20]}_"
    name = f"{stem}{_timestamp(0)}_{os.urandom(3).hex().upper()}"

    def store(old_settings: str) -> None:
        def decide(stored: Mapping[str, Stored]) -> dict[str, Stored | None]:
            unused = (old for old in _long_replaced(stored, stem) if old not in old_settings)
            return {**dict.fromkeys(unused), name: {origin: secret}}

        leave_no_headers(old_settings)
        change_keys(config.path.with_name(FILE_NAME), decide)

    config.update({url_field: base_url, name_field: name}, must_go_live=True, before_saving=store)
    return name


def _long_replaced(names: Iterable[str], stem: str) -> list[str]:
    """Keys of earlier moves. Recent ones stay, for a process that is on its last good settings."""
    made = [name for name in names if re.fullmatch(stem + r"\d{8}T\d{6}_[0-9A-F]{6}", name)]
    old = [name for name in made if name < stem + _timestamp(-_KEPT_FOR)]
    return [*old[:-1], *made[:-_MOST_KEPT]]  # the last of the old ones was replaced only lately


def _timestamp(offset: float) -> str:
    return time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + offset))
