"""Keep a conversation's own key or URL with the route for which it was first used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llmbay import Host, LLMError


def has_own_endpoint(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("api_key", "base_url"))


class OwnRoute:
    """`select`, another process or the `model` setting can move a conversation to a new vendor."""

    def __init__(self) -> None:
        self._name: str | None = None

    def check(self, host: Host, model: str | None, options: Mapping[str, Any]) -> None:
        if model is None or not has_own_endpoint(options):
            return
        name = host.generation.behind(model)[0].partition("/")[0]
        self._name = self._name or name
        if name != self._name:
            raise LLMError(
                f"The conversation's api_key= or base_url= is for route {self._name!r}, but its "
                f"model is now {model}. Nothing was sent. Select a model of that route, or pass "
                "run() the key for this one.",
                code="missing_credential",
            )
