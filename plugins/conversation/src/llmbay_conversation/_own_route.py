"""Keep a conversation's own key or URL with the route for which it was first used."""

from collections.abc import Mapping
from typing import Any

from llmbay import Host, LLMError, Request


class OwnRoute:
    """`select`, another process or the `model` setting can move a conversation to a new vendor."""

    def __init__(self) -> None:
        self._name: str | None = None

    def check(
        self, host: Host, model: str | None, selected: str | None, options: Mapping[str, Any]
    ) -> None:
        key, url = options.get("api_key"), options.get("base_url")
        if model is None or (key is None and url is None):
            return
        if selected is None:
            # A step always names its model, so ask whether the key may follow the setting.
            Request.build(host, "?", api_key=key, base_url=url)
        name = host.generation.behind(model)[0].partition("/")[0]
        self._name = self._name or name
        if name != self._name:
            raise LLMError(
                f"The conversation's api_key= or base_url= is for route {self._name!r}, but its "
                f"model is now {model}. Nothing was sent. Select a model of that route, or pass "
                "run() the key for this one.",
                code="missing_credential",
            )
