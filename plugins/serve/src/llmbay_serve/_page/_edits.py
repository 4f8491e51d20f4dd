"""The changes that the page makes, through the same code as the command line. All of them block.

Keys are write-only. Every URL that the page writes comes with a key that was typed for it, or with
an explicit none, so that neither the route's key nor a preset's default one can follow. A route
that holds any other credential stays at its origin.
"""

import os
from pathlib import Path

from llmbay import AsyncKernel, Route, RouteSettings, SettingsError
from llmbay_credentials_local import Keys, LocalCredentials, set_route
from llmbay_settings_file import Config, SettingsFile

from .._refusal import Refusal
from .._settings import ADMIN_KEY_NAME
from ._door import client_key_names
from ._forms import DefaultModel, Move, NewKey, NewRoute
from ._presets import presets

_REPLACED_BY_A_MOVE = {"api_key_env", "auth", "endpoints"}
_OUTRANKED = "That is saved, but not in effect here."


class Edits:
    """Each change returns a sentence that says what is now so."""

    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel, self._host = kernel, kernel.host

    def why_read_only(self) -> str | None:
        if not (self._host.plugin(SettingsFile) and self._host.plugin(LocalCredentials)):
            return "This gateway does not read settings.yaml and credentials.yaml."
        for path in (Config(self._kernel).path, Keys(self._kernel).path):
            if obstacle := _unwritable(path):
                return f"{obstacle} is read-only."
        return None

    def add_route(self, form: NewRoute) -> str:
        if not any(each[:2] == (form.provider, form.preset) for each in presets(self._host)):
            raise Refusal(400, "There is no such preset. Choose one from the list.")
        if not all(letter.isalnum() or letter in "_.-" for letter in form.route or " "):
            raise Refusal(400, "A route's name has only letters, digits, _ . and -.")

        def is_new() -> None:
            if Config(self._kernel).route(form.route) or form.route in self._host.generation.routes:
                raise Refusal(409, f"There is already a route {form.route}. Choose another name.")

        is_new()
        self._refuse_a_name(form.key)
        name = set_route(
            form.route,
            form.base_url,
            form.key,
            provider=form.provider,
            kernel=self._kernel,
            preset=form.preset,
            before_saving=is_new,
        )
        return self._confirm(form, name)

    def move(self, form: Move) -> str:
        self._refuse_a_name(form.key)
        return self._move(self._written(form.route), form)

    def rotate_key(self, form: NewKey) -> str:
        self._refuse_a_name(form.key)
        route = self._written(form.route)
        endpoint = next(iter(route.endpoints[form.position :]), None)
        if endpoint is None or endpoint.base_url != form.base_url:
            raise Refusal(409, f"Route {route.name} has moved meanwhile. Nothing was stored.")
        if route.settings.auth:
            raise Refusal(409, f"Route {route.name} signs in to its cloud, and has no key.")
        keys, name = Keys(self._kernel), endpoint.api_key_env
        source = next((key.source for key in keys.list() if key.name == name), None)
        is_pool = bool(route.settings.endpoints)
        is_stored_here = source == str(keys.path) or (is_pool and source is None)
        if name and is_stored_here and name not in self._gateways_key_names():
            keys.set(name, form.key, for_url=form.base_url)
            return f"The new key is in use, and only for {endpoint.origin}."
        if is_pool:
            raise Refusal(409, f"This endpoint's key is not in {keys.path}. Change it where it is.")
        # A variable would shadow a key of its name, so the route is given a new name.
        return self._move(route, Move(route.name, form.base_url, form.key))

    def choose_model(self, form: DefaultModel) -> str:
        generation = self._host.generation
        for model in generation.behind(form.model):
            generation.route(model)
        Config(self._kernel).update({"model": form.model}, must_go_live=True)
        if self._host.generation.model != form.model:
            raise Refusal(409, f"{_OUTRANKED} LLMBAY_MODEL or another source outranks the file.")
        return f"The default model is now {form.model}."

    def _move(self, route: Route, form: Move) -> str:
        if route.origin != _at(form.base_url).origin and (held := _credentials(route.settings)):
            raise Refusal(
                409,
                f"Route {route.name} has {' and '.join(held)}, which may be secret and would go "
                "to the new endpoint. Nothing was changed. Add a new route, or edit the settings.",
            )

        def is_unchanged() -> None:
            if self._written(route.name).settings != route.settings:
                raise Refusal(409, f"Route {route.name} has just been edited. Try again.")

        name = set_route(
            route.name, form.base_url, form.key, kernel=self._kernel, before_saving=is_unchanged
        )
        return self._confirm(form, name)

    def _written(self, name: str) -> Route:
        """The route that the file and the code make now, which the live one may lag behind."""
        config = Config(self._kernel)
        route = config.routes().get(name)
        if route is None and (faults := config.faults()):
            raise SettingsError(f"Nothing was changed. Mend the settings: {'; '.join(faults)}")
        if route is None or route.base_url is None:
            raise Refusal(404, f"There is no route {name} with an endpoint.")
        return route

    def _confirm(self, form: Move, key_name: str | None) -> str:
        live, url = self._host.generation.routes.get(form.route), _at(form.base_url).base_url
        if live is None or (live.base_url, live.api_key_env) != (url, key_name):
            reason = live and self._host.refusal(live)
            raise Refusal(409, f"{_OUTRANKED} {reason or 'Other settings hold it back.'}")
        return f"Route {live.name} goes to {url} with {'the new key' if key_name else 'no key'}."

    def _refuse_a_name(self, key: str | None) -> None:
        """A name would only be stored as if it were a key, but whoever typed it meant more."""
        routes = self._host.generation.routes.values()
        names = {
            *(each.api_key_env for route in routes for each in route.endpoints),
            *(stored.name for stored in Keys(self._kernel).list()),
            *self._gateways_key_names(),
            *os.environ,
        }
        if key and key.removeprefix("$") in names:
            raise Refusal(400, "That is the name of a key. The page takes only the key itself.")

    def _gateways_key_names(self) -> list[str]:
        return [ADMIN_KEY_NAME, *client_key_names(self._host)]


def _at(url: str) -> Route:
    try:
        return Route("any", RouteSettings(base_url=url))
    except ValueError:
        message = "Expected a URL such as https://llm.example.com/v1, with no key in it."
        raise Refusal(400, message) from None


def _credentials(settings: RouteSettings) -> list[str]:
    """The fields, beside the key, with which a route may prove who it is."""
    bare = settings.without_credentials()
    held = {name for name, value in settings if value and value != getattr(bare, name)}
    held -= {*_REPLACED_BY_A_MOVE, "models"}
    if not getattr(getattr(settings, "tls", None), "cert_file", None):
        held.discard("tls")  # The authorities that a route trusts are never sent.
    for holder in (settings, *settings.models.values()):
        held |= {name for name in ("extra_headers", "extra_body") if getattr(holder, name)}
    return sorted(held)


def _unwritable(path: Path) -> Path | None:
    """A file is replaced through its folder, so both count. Their modes hold for root too."""
    target = Path(os.path.realpath(path))
    folder = next(parent for parent in target.parents if parent.exists())
    for each in (target, folder):
        if each.exists() and not (os.access(each, os.W_OK) and each.stat().st_mode & 0o222):
            return each
    return None
