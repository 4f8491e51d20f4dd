"""The gateway. Every kernel loads this package, so Starlette waits until an app is made."""

lazy from starlette.applications import Starlette

from llmbay import AsyncKernel

from ._plugin import Serve
from ._settings import ADMIN_KEY_NAME, KEY_NAME
lazy from ._app import build_app

__all__ = ["ADMIN_KEY_NAME", "KEY_NAME", "Serve", "create_app"]


def create_app(kernel: AsyncKernel | None = None) -> Starlette:
    """The gateway as an app to run or mount. Without `kernel`, it has one of its own."""
    return build_app(kernel)
