"""Which routes can be used now, and which model to use when none was named."""

import contextlib
import dataclasses
from typing import Literal, NamedTuple

import click

lazy from llmbay import Host, Kernel, LLMError, Route, RouteMoved

from ._terminal import note


class KeyState(NamedTuple):
    state: Literal["set", "signs in", "missing", "unusable", "not needed"]
    fault: str | None = None
    """Why it is unusable."""


async def key_states(host: Host) -> dict[str, KeyState]:
    """The state of each route's key, by the route's name. A pool has that of its best key."""
    return {name: best_of(states) for name, states in (await endpoint_key_states(host)).items()}


def best_of(states: list[KeyState]) -> KeyState:
    best_first = ("set", "signs in", "not needed", "unusable", "missing")
    return min(states, key=lambda key: best_first.index(key.state))


async def endpoint_key_states(host: Host) -> dict[str, list[KeyState]]:
    """For each route of the live generation, the state of the key of each of its endpoints."""
    while True:
        generation = host.generation
        with contextlib.suppress(RouteMoved):
            routes = sorted(generation.routes.items())
            states = {
                name: [await _key_state(host, each) for each in route.endpoints]
                for name, route in routes
            }
            if host.generation is generation:
                return states


async def _key_state(host: Host, route: Route) -> KeyState:
    try:
        # The key is marked optional so that only an unusable one raises, not a missing one.
        key = await host.key(dataclasses.replace(route, key_optional=True))
    except LLMError as error:
        return KeyState("unusable", str(error))
    if key:
        return KeyState("signs in" if route.settings.auth and key.auth else "set")
    return KeyState("missing" if route.api_key_env and not route.key_optional else "not needed")


def choose_model(kernel: Kernel, named: str | None = None) -> str:
    """The model that `-m` named, else the `model` setting, else a route's suggestion."""
    if named == "":  # An empty name most likely comes from an unset shell variable.
        raise click.BadParameter("expected route/model-id.", param_hint="--model")
    return named or kernel.host.generation.model or kernel.run(_suggested_model(kernel.host))


async def _suggested_model(host: Host) -> str:
    """The suggestion of a route whose key is set, else of one that needs none."""
    states = await key_states(host)
    routes = [host.generation.routes[name] for name in states]
    offering = [route for route in routes if route.suggested_model]
    # Many have GEMINI_API_KEY set for other tools, which must not take them from their usual model.
    offering.sort(key=lambda route: route.name == "gemini")
    for wanted in ("set", "signs in", "unusable", "not needed"):
        for route in offering:
            state, fault = states[route.name]
            if state == wanted:
                if fault:  # whoever stored a key does not want a keyless model in its place
                    raise click.ClickException(fault)
                model = f"{route.name}/{route.suggested_model}"
                why = f"{route.api_key_env} is set" if wanted == "set" else "it needs no key"
                note(f"No model is set, so using {model}: {why}.")
                return model
    advice = "Name one with -m ROUTE/MODEL, in LLMBAY_MODEL, or as `model` in the settings"
    if keys := " or ".join(dict.fromkeys(filter(None, (r.api_key_env for r in offering)))):
        advice += f"; or export {keys}"
    raise click.ClickException(
        f"No model is set. {advice}. For a local model that needs no key, run "
        '`pip install ".[local]"` in your llmbay clone.'
    )
