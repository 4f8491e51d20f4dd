"""The paths that clients call."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route

from llmbay import AsyncKernel


class Gateway:
    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel = kernel

    def routes(self) -> list[BaseRoute]:
        return [Route("/health", self._health)]

    async def _health(self, request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})
