"""The page's paths. The page names them relative to itself, so it works under any prefix."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from llmbay import AsyncKernel, LLMError, SettingsError

from .._refusal import Refusal
from . import _views
from ._door import admit_admin, admit_visitor
from ._edits import Edits
from ._forms import DefaultModel, Move, NewKey, NewRoute, Prompt, RouteName, read_form
from ._presets import presets

_Handler = Callable[[Request], Awaitable[Any]]
_FILES = {
    "/": ("index.html", "text/html"),
    "/page/page.css": ("page.css", "text/css"),
    "/page/page.js": ("page.js", "text/javascript"),
    "/page/costs.js": ("costs.js", "text/javascript"),
    "/page/elements.js": ("elements.js", "text/javascript"),
    "/page/routes.js": ("routes.js", "text/javascript"),
    "/page/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    # With no trusted type allowed, the browser refuses to make markup of any string.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Page:
    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel, self._edits = kernel, Edits(kernel)

    def routes(self) -> list[BaseRoute]:
        handlers: dict[tuple[str, str], _Handler] = {
            ("GET", "overview"): lambda request: _views.overview(self._kernel),
            ("GET", "costs"): lambda request: _views.costs(self._kernel),
            ("GET", "presets"): self._presets,
            ("POST", "models"): self._models,
            ("POST", "try"): self._try,
            ("POST", "add-route"): partial(self._edit, NewRoute, self._edits.add_route),
            ("POST", "move"): partial(self._edit, Move, self._edits.move),
            ("POST", "rotate-key"): partial(self._edit, NewKey, self._edits.rotate_key),
            ("POST", "default-model"): partial(self._edit, DefaultModel, self._edits.choose_model),
        }
        return [
            *(Route(path, partial(self._file, *file)) for path, file in _FILES.items()),
            *(
                Route(f"/page/api/{name}", partial(self._for_admin, handler), methods=[method])
                for (method, name), handler in handlers.items()
            ),
        ]

    async def _file(self, name: str, media_type: str, request: Request) -> Response:
        try:
            await admit_visitor(self._kernel.host, request.headers)
        except Refusal as refusal:
            return Response(str(refusal), refusal.status, _HEADERS, "text/plain")
        content = await asyncio.to_thread((Path(__file__).parent / "static" / name).read_bytes)
        return Response(content, 200, _HEADERS, media_type)

    async def _for_admin(self, handler: _Handler, request: Request) -> Response:
        try:
            await admit_admin(self._kernel.host, request.headers)
            status, body = 200, await handler(request)
        except Refusal as refusal:
            status, body = refusal.status, {"error": str(refusal)}
        except (LLMError, SettingsError, ClientDisconnect) as error:
            # A provider's own status is not passed on, since its 401 would read as the page's.
            status, body = 400, {"error": str(error)}
        return Response(msgspec.json.encode(body), status, _HEADERS, "application/json")

    async def _presets(self, request: Request) -> Any:
        return [each._asdict() for each in await asyncio.to_thread(presets, self._kernel.host)]

    async def _models(self, request: Request) -> Any:
        return await _views.models_of(self._kernel, (await read_form(request, RouteName)).route)

    async def _try(self, request: Request) -> Any:
        return await _views.answer(self._kernel, await read_form(request, Prompt))

    async def _edit[F: msgspec.Struct](
        self, kind: type[F], change: Callable[[F], str], request: Request
    ) -> Any:
        form = await read_form(request, kind)
        if reason := await asyncio.to_thread(self._edits.why_read_only):
            raise Refusal(403, f"The page is read-only. {reason}")
        await self._kernel.reload()
        return {"done": await asyncio.to_thread(change, form)}
