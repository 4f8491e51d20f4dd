"""Move a route's endpoint and its key as one step.

The key is stored first, under a name that no process has in its settings or its environment. One
write to the settings then changes `base_url` and `api_key_env` together. So whichever file a
process notices first, and wherever this is interrupted, each URL has only ever had one key.

A key that is kept is first bound to the new origin as well, which is just as safe at every point.
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from types import EllipsisType

from llmbay import AsyncKernel, Kernel, Route, SettingsError
from llmbay_settings_file import Config

from ._formats import Stored, checked_key, checked_origin
from ._keys import Keys
from ._places import change_keys

_KEPT_FOR = 3600  # seconds
_MOST_KEPT = 50


def set_route(
    route: str,
    base_url: str,
    key: str | EllipsisType | None = ...,
    *,
    keep_key: bool = False,
    provider: str | None = None,
    kernel: Kernel | AsyncKernel | None = None,
    preset: str | None = None,
    before_saving: Callable[[], object] = lambda: None,
) -> str | None:
    """Return the name under which `key` is stored. With None, the route sends no key.

    With `keep_key` in place of `key`, the route takes its present key along.
    `provider` names the section in which to create the route, if there is none of that name yet.
    `preset` is written in the same step as a key or None. `before_saving` runs under the file's
    lock, and by raising leaves all as it was.
    """
    if keep_key != (key is ...):
        raise SettingsError("Give one of a key, None for no key, and keep_key=True.")
    if keep_key and preset:
        raise SettingsError("A preset needs a key, or None for no key.")
    config, origin = Config(kernel), checked_origin(base_url)
    heading = config.route(route) or (provider and (provider, "routes", route))
    if not heading:
        raise SettingsError(
            f"There is no route {route!r}. `llmbay status` lists them. To create it, name its "
            "provider, as with --provider openai."
        )
    if provider and provider != heading[0]:
        raise SettingsError(f"Route {route!r} belongs to {heading[0]}. Leave out --provider.")
    if (present := config.routes().get(route)) and present.settings.endpoints:
        raise SettingsError(
            f"Route {route!r} has a list of endpoints. Nothing was changed. Store the key under a "
            "new name with `llmbay keys set NAME --for URL`, and then edit the list."
        )
    url_field, name_field = (*heading, "base_url"), (*heading, "api_key_env")

    def check_under_lock(old_settings: str) -> None:
        before_saving()
        present = config.destination(heading)
        if (fields := present.header_fields) and present.origin != origin:
            raise SettingsError(
                f"Route {route!r} has extra_headers, which may be secrets and would go to "
                f"{origin}. Nothing was changed. Run `llmbay config unset {' '.join(fields)}`, "
                "move the route, and then set the headers that the new endpoint needs."
            )

    present, auth_field = config.routes().get(route), (*heading, "auth")
    auth = present and present.settings.auth
    further: dict[str | tuple[str, ...], str | None] = {auth_field: None} if auth else {}
    further |= {(*heading, "preset"): preset} if preset else {}
    if keep_key and present and auth:
        config.update(
            {url_field: base_url, auth_field: auth},
            must_go_live=True,
            before_saving=check_under_lock,
        )
        return present.api_key_env
    if isinstance(key, EllipsisType):
        kept = _with_a_key(config, route).api_key_env or ""

        def take_along(old_settings: str) -> None:
            check_under_lock(old_settings)
            Keys(kernel).extend(kept, _with_a_key(config, route).base_url or base_url, base_url)

        fields: dict[str | tuple[str, ...], str] = {url_field: base_url}
        if not config.destination(heading).key_name:  # A name given in code would stay behind.
            fields[name_field] = kept
        config.update(fields, must_go_live=True, before_saving=take_along)
        return kept
    if key is None:
        config.update(
            {url_field: base_url, name_field: None, **further},
            must_go_live=True,
            before_saving=check_under_lock,
        )
        return None
    secret, stem = checked_key(key), f"KEY_{re.sub('[^A-Z0-9]', '_', route.upper())[:20]}_"
    name = f"{stem}{_timestamp(0)}_{os.urandom(3).hex().upper()}"

    def store(old_settings: str) -> None:
        def decide(stored: Mapping[str, Stored]) -> dict[str, Stored | None]:
            unused = (old for old in _long_replaced(stored, stem) if old not in old_settings)
            return {**dict.fromkeys(unused), name: {origin: secret}}

        check_under_lock(old_settings)
        change_keys(Keys(kernel).path, decide)

    config.update(
        {url_field: base_url, name_field: name, **further}, must_go_live=True, before_saving=store
    )
    return name


def _with_a_key(config: Config, name: str) -> Route:
    route = config.routes().get(name)
    if route is None and (faults := config.faults()):
        raise SettingsError(f"Nothing was changed. Mend the settings first: {'; '.join(faults)}")
    if route is None or not route.api_key_env:
        raise SettingsError(f"Route {name!r} has no key to keep. Give it one, or say --no-key.")
    return route


def _long_replaced(names: Iterable[str], stem: str) -> list[str]:
    """Keys of earlier moves. Recent ones stay, for a process that is on its last good settings."""
    made = [name for name in names if re.fullmatch(stem + r"\d{8}T\d{6}_[0-9A-F]{6}", name)]
    old = [name for name in made if name < stem + _timestamp(-_KEPT_FOR)]
    return [*old[:-1], *made[:-_MOST_KEPT]]  # the last of the old ones was replaced only lately


def _timestamp(offset: float) -> str:
    return time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + offset))
