"""Try each configured route with one real request.

A model list may need no key, so only an answer proves a route. It has to be that route's own
first answer: not one from a cache, a retry or a fallback.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Literal

from llmbay import (
    AsyncKernel,
    BaseRequest,
    Done,
    EndpointChoice,
    Event,
    LLMError,
    Middleware,
    Next,
    Request,
    Route,
    hookimpl,
)

from ._routes import KeyState

_ENOUGH_EVENTS = 32  # This many events prove that a route works, so the rest is not awaited.
_ENDPOINT_FIX = "Check that base_url is right (it often ends in /v1) and that the server is up."
_DEFAULT_FIX = "Check base_url, the model's name and the route's parameters in the settings."
_FIXES = {
    "auth": "Give the route a valid key: export {key}, or run `llmbay keys set {key}`.",
    "missing_credential": "Export {key}, or run `llmbay keys set {key}`.",
    "quota": "Add credit to the account, or use another account's key.",
    "rate_limit": "The provider is throttling this key. Wait, and check again.",
    "server": "The fault is the server's. Check again later, or point base_url elsewhere.",
    "timeout": "Check base_url and any proxy, or allow a slow model more with --timeout.",
    "connection": _ENDPOINT_FIX,
    "bad_response": _ENDPOINT_FIX,
    "truncated": _ENDPOINT_FIX,
    "empty_response": _ENDPOINT_FIX,
    "no_route": "Correct `model` in the settings, or install the plugin that has this route.",
}


@dataclass(frozen=True)
class Outcome:
    result: Literal["ok", "failed", "skipped"]
    detail: str
    code: str | None = None
    fix: str | None = None


class _AttemptEnded(Exception):
    """Carries the first attempt's result past the middleware, which acts only on `LLMError`."""

    def __init__(self, model: str, error: LLMError | None = None) -> None:
        self.model, self.error = model, error


class _StopAfterFirstAttempt:
    @hookimpl(tryfirst=True)
    def llmbay_endpoint(self, request: BaseRequest) -> EndpointChoice | None:
        return request.context.get(EndpointChoice)

    @hookimpl
    def llmbay_middleware(self) -> list[Middleware]:
        return [Middleware("check", self._first_attempt, phase="send")]

    async def _first_attempt(self, request: Request, call_next: Next) -> AsyncIterator[Event]:
        seen = 0
        try:
            async for event in call_next(request):
                seen += 1
                if isinstance(event, Done) or seen == _ENOUGH_EVENTS:
                    raise _AttemptEnded(request.model)
                yield event
        except LLMError as error:
            raise _AttemptEnded(request.model, error) from None


async def check_routes(
    kernel: AsyncKernel, keys: Mapping[str, list[KeyState]], timeout: float
) -> dict[str, Outcome]:
    """By the route's name, to which a pool adds the number of each endpoint."""
    await kernel.add_plugin(_StopAfterFirstAttempt)
    generation = kernel.host.generation
    default = generation.model.partition("/")[0] if generation.model else None

    async def outcome(name: str, route: Route | None, key: KeyState) -> Outcome:
        if fault := key.fault:
            return Outcome("failed", fault, "missing_credential")  # The fault names its remedy.
        if route and not (
            name == default or key.state == "set" or generation.owner(name).has_settings
        ):
            return Outcome("skipped", "It has neither settings nor a key.")
        try:
            async with asyncio.timeout(timeout):
                return await _try(kernel, route, generation.model if name == default else None)
        except TimeoutError:
            return _failure(LLMError(f"No answer came in {timeout:g} s.", "timeout"), route)
        except LLMError as error:
            return _failure(error, route)
        except Exception as error:  # one plugin's bug must not hide the other routes' results
            fix = "Report this to the author of the route's plugin."
            return Outcome("failed", f"{type(error).__name__}: {error}", fix=fix)

    checks = {}
    for name in sorted({*keys, *filter(None, [default])}):
        if (whole := generation.routes.get(name)) is None:
            checks[name] = outcome(name, None, KeyState("not needed"))
            continue
        for number, (route, key) in enumerate(zip(whole.endpoints, keys[name], strict=False), 1):
            label = f"{name} #{number}" if whole.settings.endpoints else name
            checks[label] = outcome(name, route, key)
    return dict(zip(checks, await asyncio.gather(*checks.values()), strict=True))


async def _try(kernel: AsyncKernel, route: Route | None, model: str | None) -> Outcome:
    if route and not model:
        model = await _some_model(kernel, route)
    is_listed = route and route.settings.endpoints
    at = [EndpointChoice(route.base_url, route.api_key_env)] if route and is_listed else []
    if model is None:
        fix = "Name one under the route's `models:` in the settings."
        return Outcome("failed", "No model is known to try it with.", fix=fix)
    began = time.monotonic()
    try:
        # The random part keeps a cache from answering.
        await kernel.complete(
            f"Check {os.urandom(6).hex()}. Reply with OK.", model=model, context=at
        )
    except _AttemptEnded as attempt:
        if attempt.error:
            raise attempt.error from None
        return Outcome("ok", f"{attempt.model} answered in {time.monotonic() - began:.2f} s.")
    fix = "Turn off the middleware that answers in the route's place, and check again."
    return Outcome("failed", "The request never reached the route.", fix=fix)


async def _some_model(kernel: AsyncKernel, route: Route) -> str | None:
    if model_id := next(iter(route.settings.models), route.suggested_model):
        return f"{route.name}/{model_id}"
    return next((info.model for info in await kernel.models(route.name)), None)


def _failure(error: LLMError, route: Route | None) -> Outcome:
    key = route and route.api_key_env
    if route and route.settings.auth and error.code in ("auth", "missing_credential"):
        fix = "Sign in to the cloud, as an account that may use this model."
    elif error.code == "auth" and not key:
        fix = "The route sends no key. Name one with `api_key_env: NAME` in its settings."
    else:
        fix = _FIXES.get(error.code, _DEFAULT_FIX).format(key=key or "NAME")
    return Outcome("failed", str(error), error.code, fix)
