"""Ask the settings which routes name a key, and where they point."""

import re
from collections.abc import Sequence

from llmbay import AsyncKernel, Kernel, Route, SettingsError
from llmbay_files import read_text
from llmbay_settings_file import Config


def live_routes(kernel: Kernel | AsyncKernel | None) -> Sequence[Route]:
    """Those of `kernel`, or else of a program started now. A pool is there at each endpoint."""
    if kernel is None:
        return _routes_without("credentials_local")
    kernel.host.reload()
    return _endpoints_of(kernel)


def origins_using(name: str, kernel: Kernel | AsyncKernel | None) -> Sequence[str]:
    """Raises while a route that may name the key stands refused: it may be about to move."""
    try:
        routes = [route for route in live_routes(kernel) if route.api_key_env == name]
    except SettingsError as fault:
        if _may_be_named(name):
            raise _cannot_tell(name, str(fault)) from None
        return []
    for route in routes:
        if kernel and (refusal := kernel.host.refusal(route)):
            raise _cannot_tell(name, refusal)
    return sorted({route.origin for route in routes if route.origin})


def _may_be_named(name: str) -> bool:
    """For settings that do not load. It errs on the side of yes."""
    path = Config().path
    if not path.exists() or re.search(rf"\b{name}\b|\$\{{", read_text(path)):
        return True
    defaults = _routes_without("credentials_local", "settings_file")
    return any(route.api_key_env == name for route in defaults)


def _routes_without(*plugins: str) -> Sequence[Route]:
    with Kernel(disable=plugins) as kernel:
        return _endpoints_of(kernel)


def _endpoints_of(kernel: Kernel | AsyncKernel) -> Sequence[Route]:
    return [each for route in kernel.host.generation.routes.values() for each in route.endpoints]


def _cannot_tell(name: str, fault: str) -> SettingsError:
    return SettingsError(
        f"Nothing was stored, because the settings cannot say where {name} is in use. Mend them, "
        f"or name its endpoint with --for URL, once any unbound {name} is removed. {fault}"
    )
