"""What the files of keys hold. No message repeats anything that might be a key."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

lazy from dotenv.parser import parse_stream

from llmbay import Credential, LLMError, RouteSettings, Secret, SettingsError, origin_of
from llmbay_files import FileError, parse_yaml

Stored = Secret | Mapping[str, Secret]
"""A key for any endpoint, or one for each origin that it is bound to."""
Entries = Mapping[str, Stored | FileError]
"""By name. An error stands for an entry that cannot be understood, and fails only its own users."""

_URL_SUFFIXES = ("_BASE_URL", "_API_BASE")


class _BesideUrl(dict[str, Secret]):
    """A key in a .env, bound to the URL that the same file gives for it."""

    def __init__(self, variable: str, origin: str, key: Secret) -> None:
        super().__init__({origin: key})
        self.variable = variable


def is_name(text: str) -> bool:
    """Whether `api_key_env` would take it. Anything else may be a key in the wrong place."""
    try:
        return bool(RouteSettings(api_key_env=text).api_key_env)
    except ValueError:
        return False


def _to_origin(url: str) -> str | None:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return origin_of(url.strip()) if usable and parts.username is None else None


def checked_key(typed: str) -> Secret:
    key = typed.removeprefix("\ufeff").strip()
    if not key:
        raise SettingsError("The key is empty, so nothing was stored.")
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(
            "The key has a line break or another character that cannot go in a header, so "
            "nothing was stored. Copy it again."
        )
    return Secret(key)


def checked_origin(url: str) -> str:
    if (origin := _to_origin(url)) and "${" not in url:
        return origin
    raise SettingsError("Expected a URL such as https://llm.example.com, with no key in it.")


def revealed(stored: Stored) -> str | dict[str, str]:
    if isinstance(stored, Secret):
        return stored.reveal()
    return {origin: key.reveal() for origin, key in stored.items()}


def parse_credentials(text: str, path: Path) -> dict[str, Stored] | None:
    document = parse_yaml(text, path, as_text=True)
    if document is None:
        return None
    entries: dict[str, Stored] = {}
    for name, value in document.data.items():
        at = f"{path}:{document.lines.get((name,), 1)}"
        if not re.fullmatch(r"\w+", name):
            raise FileError(f"{at}: expected a name such as GATEWAY_KEY before the colon")
        if isinstance(value, dict):
            entries[name] = _bound(value, at)
        elif isinstance(value, list):
            raise FileError(f"{at}: expected one key, or `https://host: key` lines, not a list")
        elif value and value.strip():
            entries[name] = Secret(value)
    return entries


def _bound(by_url: Mapping[str, object], at: str) -> dict[str, Secret]:
    keys = {}
    for url, key in by_url.items():
        origin = _to_origin(url)
        if origin is None or not isinstance(key, str) or not key.strip():
            raise FileError(f"{at}: expected lines of `https://host: key` beneath it")
        if origin in keys:
            raise FileError(f"{at}: {origin} is given twice, and paths do not count; remove one")
        keys[origin] = Secret(key)
    return keys


def parse_secret(text: str, path: Path, name: str) -> Entries | None:
    """A file that holds one key and nothing else, as a mounted secret does."""
    key = text.removeprefix("\ufeff").strip()
    if not (key.isascii() and key.isprintable()):
        raise FileError(f"{path}: expected the key {name} alone, on one line of plain characters")
    return {name: Secret(key)} if key else None


def parse_dotenv(text: str, path: Path, last_good: Entries | None = None) -> Entries | None:
    """Other programs' lines are passed over, unless a new one comes as a key goes missing."""
    entries: dict[str, Stored | FileError] = {}
    unparsed: dict[str, FileError] = {}
    said_something = False
    for line in parse_stream(io.StringIO(text.removeprefix("\ufeff"))):
        written, name, value = line.original.string, line.key, (line.value or "").strip()
        said_something |= bool(name or line.error)
        number = line.original.line + written[: -len(written.lstrip())].count("\n")
        if line.error:
            unparsed[written.strip()] = FileError(f"{path}:{number}: expected NAME=value")
            if meant := re.match(r"\s*(?:export\s+|set\s+|\$env:)?(\w+)", written):
                entries[meant[1]] = FileError(f"{path}:{number}: expected {meant[1]}=key")
        elif name and "${" in value:
            entries[name] = FileError(f"{path}:{number}: ${{...}} is not expanded; write the key")
        elif name and value:
            entries[name] = Secret(value)
        elif name:
            entries.pop(name, None)
    if not said_something:
        return None
    for content, fault in unparsed.items():
        if last_good and content not in last_good and _held(last_good) - _held(entries):
            raise fault
    return unparsed | {name: _with_its_url(name, entries, path) for name in entries}


def _held(entries: Entries) -> set[str]:
    return {name for name, entry in entries.items() if not isinstance(entry, FileError)}


def _with_its_url(name: str, entries: Entries, path: Path) -> Stored | FileError:
    """Other programs send X_API_KEY to X_BASE_URL, so the key is that endpoint's."""
    key, prefix = entries[name], name.removesuffix("_API_KEY")
    variable = next((prefix + end for end in _URL_SUFFIXES if prefix + end in entries), None)
    if prefix == name or variable is None or not isinstance(key, Secret):
        return key
    url = entries[variable]
    if origin := isinstance(url, Secret) and _to_origin(url.reveal()):
        return _BesideUrl(variable, origin, key)
    return FileError(
        f"{path}: {variable} says where {name} belongs, but is not a plain URL; write it as "
        f"{variable}=https://llm.example.com/v1, or remove it"
    )


def as_credential(stored: Stored | None, origin: str | None) -> Credential | None:
    """A name that is stored for other origins still answers, so no later source undoes that."""
    if stored is None or isinstance(stored, Secret):
        return Credential(stored.reveal()) if stored else None
    key = stored.get(origin or "") or Secret("withheld")
    advice = ""
    if isinstance(stored, _BesideUrl):
        advice = f"It is bound by {stored.variable} beside it in a .env, which sets no route's URL."
    return Credential(key.reveal(), origins=stored, advice=advice)


def unavailable(name: str, reason: str) -> LLMError:
    return LLMError(
        f"The key {name} cannot be read, and nothing was sent. {reason}", code="missing_credential"
    )
