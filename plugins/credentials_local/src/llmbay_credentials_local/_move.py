"""Move a route's endpoint and its key as one step.

The key is stored first, under a name that no process has in its settings or its environment. One
write to the settings then changes `base_url` and `api_key_env` together. So whichever file a
process notices first, and wherever this is interrupted, each URL has only ever had one key.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from llmbay import AsyncKernel, Kernel, SettingsError
from llmbay_settings_file import Config

from ._formats import Stored, checked_key, checked_origin
from ._places import FILE_NAME, change_keys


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
    if key is None:
        config.update({url_field: base_url, name_field: None}, must_go_live=True)
        return None
    secret, stem = checked_key(key), f"KEY_{re.sub('[^A-Z0-9]', '_', route.upper())[:20]}_"
    name = stem + os.urandom(4).hex().upper()

    def store(old_settings: str) -> None:
        def decide(stored: Mapping[str, Stored]) -> dict[str, Stored | None]:
            # The key in use stays until the next move, for processes that have yet to follow.
            earlier = (other for other in stored if re.fullmatch(stem + "[0-9A-F]{8}", other))
            unused = dict.fromkeys(other for other in earlier if other not in old_settings)
            return {**unused, name: {origin: secret}}

        change_keys(config.path.with_name(FILE_NAME), decide)

    config.update({url_field: base_url, name_field: name}, must_go_live=True, before_saving=store)
    return name
