"""The list of models, in one shape that the SDKs of both vendors read."""

import asyncio
import time
from typing import Any

from llmbay import AsyncKernel, LLMError

from ._access import is_listed
from ._settings import ServeSettings

_FRESH = 60  # seconds
_PATIENCE = 5  # seconds for an endpoint to list its models


class Catalogue:
    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel = kernel
        self._known: tuple[int, float, list[str]] | None = None

    async def names(self, settings: ServeSettings) -> list[str]:
        generation, known = self._kernel.host.generation, self._known
        if not known or known[0] != generation.number or known[1] < time.monotonic():
            lists = await asyncio.gather(*map(self._of_route, sorted(generation.routes)))
            models = [
                model
                for found in lists
                for model in found
                if not generation.route(model).loads_models
                or is_listed(model, generation, settings)
            ]
            known = self._known = generation.number, time.monotonic() + _FRESH, models
        return list(dict.fromkeys([*settings.aliases, *generation.aliases, *known[2]]))

    async def _of_route(self, route: str) -> list[str]:
        try:
            async with asyncio.timeout(_PATIENCE):
                return [info.model for info in await self._kernel.models(route)]
        except (LLMError, TimeoutError) as error:
            live = self._kernel.host.generation.routes.get(route)
            if live is None or getattr(error, "code", None) == "missing_credential":
                return []
            return [f"{route}/{model_id}" for model_id in live.settings.models]


def described(name: str) -> dict[str, Any]:
    openai = {"object": "model", "created": 0, "owned_by": "llmbay"}
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name} | openai | anthropic


def listing(names: list[str]) -> dict[str, Any]:
    first, last = (names[0], names[-1]) if names else (None, None)
    page = {"has_more": False, "first_id": first, "last_id": last}
    return {"object": "list", "data": list(map(described, names))} | page
