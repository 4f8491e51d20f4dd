"""Read and change settings.yaml: merge, validate and replace, all under the file's lock."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from llmbay import (
    AsyncKernel,
    Host,
    Kernel,
    Route,
    RouteSettings,
    Section,
    SettingsError,
    SettingsSource,
    default_home,
    field_key,
)
from llmbay_files import (
    REMOVE,
    Document,
    edit_yaml,
    edited,
    parse_yaml,
    read_text,
    rewrite,
    watched_at,
)

from ._endpoints import Destination, bound_origins, destination, lost_urls
from ._fields import Field, find
from ._masking import masked
from ._places import FILE_NAME, refuse_misnamed, settings_path
from ._schema import json_schema
from ._source import PRIORITY, Locate, locator
from ._values import FieldPath, Values

_Data = dict[str, Any]
_Edits = dict[tuple[str, ...], Any]
_ABSENT: Any = object()


class Config:
    """The settings file of `kernel`, checked against its plugins; by default, the installed ones.

    A change is live in this process's kernels when the call returns, and in others a moment later.
    It returns a note for each route that it sends to its default endpoint.
    """

    def __init__(self, kernel: Kernel | AsyncKernel | None = None) -> None:
        self._kernel = kernel
        self._home = kernel.host.home if kernel else default_home()
        self.path: Path = settings_path(self._home)

    @cached_property
    def _host(self) -> Host:
        # One that does not read the file, because it has to start while the file is invalid.
        self._kernel = self._kernel or AsyncKernel(home=self._home, disable=["settings_file"])
        return self._kernel.host

    @cached_property
    def _source(self) -> SettingsSource:
        assert self._host.generation  # a preview needs the plugins to have started
        return self._host.source(FILE_NAME, PRIORITY)

    @property
    def _sections(self) -> list[Section]:
        return self._host.generation.sections

    def get(self, field: Field = (), default: Any = None, *, mask: bool = False) -> Any:
        """What the file says of a field, or all that it says. Defaults are not filled in.

        `${VAR}` is left as it is written. With `mask`, `***` stands for what may be a secret.
        """
        document = self._parse(read_text(self.path))
        path = find(field, document.data, self._sections).path if field else ()
        wanted = {name: v for name, v in document.data.items() if path[:1] in ((), (name,))}
        self._refuse_to_show_faults(wanted, locator(self.path, document))
        value = _at(masked(wanted) if mask else wanted, path)
        return default if value is _ABSENT else value

    def faults(self) -> list[str]:
        """What a kernel would refuse in the file as it is now."""
        document = self._parse(read_text(self.path))
        locate = locator(self.path, document)
        return list(self._faults(document.data, locate, bare_words=document.bare_words).values())

    def routes(self) -> Mapping[str, Route]:
        """The routes that a kernel would make of the file as it is now, but for refused ones."""
        return self._routes(self._parse(read_text(self.path)).data)

    def schema(self) -> dict[str, Any]:
        """A JSON Schema of the installed sections, for editors."""
        return json_schema(self._sections)

    def set(self, field: Field, value: Any) -> Sequence[str]:
        """Set one field, such as `retry.max_retries`, and return any notes on the change."""
        return self.update({field: value})

    def update(
        self,
        values: Mapping[Field, Any],
        *,
        must_go_live: bool = False,
        before_saving: Callable[[str], object] = lambda old_text: None,
    ) -> Sequence[str]:
        """Set several fields in one step. `before_saving` runs under the lock, once they pass.

        With `must_go_live`, an earlier fault that would hold them back refuses them too.
        """
        notes: list[str] = []

        def change(text: str) -> str:
            data = self._parse(text).data
            edits: _Edits = {}
            for field, given in values.items():
                place, value = find(field, edited(data, edits), self._sections), _plain(given)
                if place.unknown:
                    # Beneath an unknown heading the kernel would only warn, and ignore the value.
                    self._check_alone(place.unknown, "")
                edits |= dict.fromkeys(place.twins, REMOVE) | {place.path: value}
            changed, notes[:] = self._apply(text, data, edits)
            if must_go_live:
                result = self._parse(changed)
                faults = self._faults(result.data, bare_words=result.bare_words)
                touched = {field_key(FILE_NAME), *(field_key(path[0]) for path in edits)}
                if held_back := [why for name, why in faults.items() if field_key(name) in touched]:
                    raise self._refusal("; ".join(held_back))
            before_saving(text)  # It may store the key without which this is half a move.
            self._refuse_half_a_move(data, edited(data, edits))
            return changed

        self._save(change)
        return notes

    def unset(self, *fields: Field) -> Sequence[str]:
        """Remove fields in one step. Each that the file does not have gets a note."""
        notes: list[str] = []

        def change(text: str) -> str:
            data = self._parse(text).data
            edits: _Edits = {}
            absent = []
            for field in fields:
                left = edited(data, edits)
                place = find(field, left, self._sections)
                if _at(left, place.path) is _ABSENT:
                    absent.append(f"{'.'.join(place.path)} is not in the settings file.")
                else:
                    edits |= dict.fromkeys([place.path, *place.twins], REMOVE)
            changed, moved = self._apply(text, data, edits) if edits else (text, [])
            notes[:] = *absent, *moved
            return changed

        self._save(change)
        return notes

    def route(self, name: str) -> tuple[str, ...] | None:
        """The heading under which a route's fields go, or None if there is no such route."""
        data, sections = self._parse(read_text(self.path)).data, self._sections
        generation = self._host.generation
        owner = generation.owner(name).section if name in generation.routes else None
        # A section's own route comes last, since it gives way to another of its name.
        for section in sorted(sections, key=lambda section: section.name == name):
            further = section.name, "routes", name
            if section.name == name and issubclass(section.model, RouteSettings):
                return (name,)
            in_file = _at(data, find(further, data, sections).path) is not _ABSENT
            if in_file or owner == section.name:
                return further
        return None

    def destination(self, heading: tuple[str, ...]) -> Destination:
        """Where the route under that heading goes, and what the file sends there with it."""
        written = destination(Values(self._parse(read_text(self.path)).data).data, heading)
        default = self._host.generation.routes.get(heading[-1])
        return written._replace(origin=written.origin or (default.origin if default else None))

    def _save(self, change: Callable[[str], str]) -> None:
        assert self._host.generation  # started before the lock is taken, which others wait for
        rewrite(self.path, change)
        for file in watched_at(self.path):
            file.read_now()

    def _apply(self, text: str, data: dict[str, Any], edits: _Edits) -> tuple[str, list[str]]:
        """The new text, and notes. Earlier faults are no obstacle, or none could be mended."""
        defaults, notes = self._default_urls(data, edited(data, edits))
        edits = {path: value for path, value in edits.items() if path not in defaults} | defaults
        if after := self._faults(edited(data, edits), after=data):
            before = self._faults(data)
            added = [fault for name, fault in after.items() if name not in before]
            if added and FILE_NAME not in before:
                raise self._refusal("; ".join(added))
            for path, value in edits.items():  # an earlier fault may be hiding a new one
                if value is not REMOVE:
                    self._check_alone(path, value)
        return edit_yaml(text, self.path, edits), notes

    def _default_urls(self, before: _Data, after: _Data) -> tuple[_Edits, list[str]]:
        """A running program lets no route fall back, so a URL that is unset becomes the default."""
        edits: _Edits = {}
        notes = []
        for heading, field in lost_urls(before, after, self._sections):
            route = self._routes(after).get(heading[-1]) or self._routes({}).get(heading[-1])
            if not (route and route.base_url and route.default_url in (None, route.base_url)):
                continue
            edits[find((*heading, "base_url"), before, self._sections).path] = route.base_url
            old, new = (destination(Values(data).data, heading) for data in (before, after))
            if route.origin == old.origin:
                continue
            keyed = route.at(route.base_url, new.key_name)
            unbound = new.key_name and not bound_origins(self._host, keyed)
            place = ".".join(heading)
            key_fields = ["auth"] if route.settings.auth else ["api_key_env"] if unbound else []
            if staying := [*(f"{place}.{name}" for name in key_fields), *new.header_fields]:
                raise self._refusal(
                    f"Without its base_url, route {route.name!r} would go to {route.origin}, and "
                    f"{' and '.join(staying)} with it. Give it a base_url, or remove them in one "
                    f"step: `llmbay config unset {place}.{field} {' '.join(staying)}`."
                )
            notes.append(f"Route {route.name!r} now goes to {route.base_url}.")
        return edits, notes

    def _refuse_half_a_move(self, before: _Data, after: _Data) -> None:
        earlier = self._routes(before)
        for name, whole in self._routes(after).items():
            were = {each.origin for each in earlier[name].endpoints} if name in earlier else set()
            for route in (each for each in whole.endpoints if were and each.origin not in were):
                origins = bound_origins(self._host, route) or ()
                if were.intersection(origins) and route.origin not in origins:
                    remedy = (
                        f"First run `llmbay keys set {route.api_key_env} --for {route.origin}`."
                        if whole.settings.endpoints
                        else f"Move them as one step, with `llmbay routes set {name} --base-url "
                        "URL` and a new key, or --keep-key."
                    )
                    raise self._refusal(
                        f"Route {name!r} would lose its key: {route.api_key_env} is only for "
                        f"{', '.join(origins)}. {remedy}"
                    )

    def _refuse_to_show_faults(self, data: _Data, locate: Locate) -> None:
        """What is invalid may be a key that was pasted in.

        A field whose variable this shell lacks cannot be judged, so it is left out, and neither it
        nor a heading above it is blamed.
        """
        unknown = {_above_lists(place) for place in Values(data).faults}
        above = {place[:end] for place in unknown for end in range(len(place) + 1)}
        rest = edited(data, dict.fromkeys(unknown, REMOVE))
        faults = self._faults(rest, lambda place: None if place in above else locate(place))
        if shown := [why for why in faults.values() if not unknown or str(self.path) in why]:
            raise SettingsError("; ".join(shown))

    def _check_alone(self, path: tuple[str, ...], value: Any) -> None:
        """Alone, a field lacks its neighbours, so only a fault that is blamed on it counts."""
        for fault in self._faults(edited({}, {path: value}), _blame(len(path))).values():
            if fault.startswith(f"{FILE_NAME}: "):
                raise self._refusal(fault)

    def _refusal(self, fault: str) -> SettingsError:
        fault = fault.removeprefix("settings: ").removeprefix(f"{FILE_NAME}: ")
        return SettingsError(f"{self.path} was not changed. {fault}")

    def _faults(
        self,
        data: _Data,
        locate: Locate | None = None,
        after: _Data | None = None,
        bare_words: Iterable[FieldPath] = (),
    ) -> Mapping[str, str]:
        """By section, or under the file's name if all of it would be refused."""
        values, earlier = Values(data, bare_words), after and Values(after).data
        try:
            return self._source.preview(values.data, locate, earlier, values.faults).refused
        except SettingsError as error:
            return {FILE_NAME: str(error)}

    def _routes(self, data: _Data) -> Mapping[str, Route]:
        with contextlib.suppress(SettingsError):
            return self._source.preview(Values(data).data).routes
        return {}

    def _parse(self, text: str) -> Document:
        refuse_misnamed(self.path)
        return parse_yaml(text, self.path) or Document({}, {})


def _blame(depth: int) -> Locate:
    return lambda path: FILE_NAME if len(path) >= depth else None


def _above_lists(place: FieldPath) -> FieldPath:
    return tuple(itertools.takewhile(lambda name: isinstance(name, str), place))


def _at(data: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        data = data.get(name, _ABSENT) if isinstance(data, dict) else _ABSENT
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
