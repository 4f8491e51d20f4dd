"""The gateway. Every kernel loads this package, so Starlette waits until an app is made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from llmbay import AsyncKernel

from ._plugin import Serve
from ._settings import ADMIN_KEY_NAME, KEY_NAME

if TYPE_CHECKING:
    from starlette.applications import Starlette

__all__ = ["ADMIN_KEY_NAME", "KEY_NAME", "Serve", "create_app"]


def create_app(kernel: AsyncKernel | None = None) -> Starlette:
    """The gateway as an app to run or mount. Without `kernel`, it has one of its own."""
    from ._app import build_app

    return build_app(kernel)
