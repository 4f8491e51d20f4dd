"""The kinds of route that the page can add, as the installed providers' sections describe them."""

import contextlib
from typing import Any, NamedTuple

from llmbay import Host, Route, RouteSettings, Section, SettingsError

_TRIAL = "preset-on-trial"


class Preset(NamedTuple):
    provider: str
    name: str | None
    """None stands for any server that speaks the provider's protocol."""
    base_url: str | None
    key_optional: bool


def presets(host: Host) -> list[Preset]:
    """Those for which a URL and a key are enough."""
    found = []
    for section in host.generation.sections:
        if issubclass(section.model, RouteSettings) and "routes" in section.model.model_fields:
            found.append(Preset(section.name, None, None, key_optional=False))
            for name in _names(section):
                if route := _tried(host, section, preset=name):
                    found.append(Preset(section.name, name, route.base_url, route.key_optional))
                elif _tried(host, section, preset=name, base_url="https://llm.example.com"):
                    found.append(Preset(section.name, name, None, key_optional=False))
    return found


def _names(section: Section) -> list[str]:
    field = section.model.model_json_schema()["properties"].get("preset", {})
    forms = [field, *field.get("anyOf", ())]
    return [name for form in forms for name in form.get("enum", [form.get("const")]) if name]


def _tried(host: Host, section: Section, **fields: Any) -> Route | None:
    """The route that these fields would make. Nothing is published."""
    with contextlib.suppress(SettingsError):
        trial = {section.name: {"routes": {_TRIAL: fields}}}
        return host.source(_TRIAL, 0).preview(trial).routes.get(_TRIAL)
    return None
