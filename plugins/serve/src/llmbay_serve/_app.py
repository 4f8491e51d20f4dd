"""The Starlette app: which path leads where, and the life of its kernel."""

import contextlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette

from llmbay import AsyncKernel

from ._gateway import Gateway
from ._page import Page


def build_app(given: AsyncKernel | None) -> Starlette:
    kernel = given or AsyncKernel()

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with contextlib.nullcontext() if given else kernel:
            yield

    routes = [*Gateway(kernel).routes(), *Page(kernel).routes()]
    return Starlette(routes=routes, lifespan=lifespan)
