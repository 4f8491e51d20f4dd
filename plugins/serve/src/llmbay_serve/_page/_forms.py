"""What the page may send. No form has a field for a key's name, a header or a file."""

import asyncio
from typing import Annotated

import msgspec
from starlette.requests import Request

from .._refusal import Refusal

_LARGEST_BODY = 256 * 1024
_BODY_TIMEOUT = 30  # seconds
_Line = Annotated[str, msgspec.Meta(min_length=1, max_length=2000)]


class _Edit(msgspec.Struct, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if not isinstance(value, str):
                continue
            # In the settings file, this would put a variable's value where a server can see it.
            if "${" in value:
                raise ValueError("The page takes no ${...}. Type the value itself.")
            if not value.strip().isprintable():
                raise ValueError(f"The {name} has a line break or a hidden character. Retype it.")
            setattr(self, name, value.strip())


class Move(_Edit):
    route: _Line
    base_url: _Line
    key: str | None
    """None says that the endpoint takes no key. It cannot be left out."""


class NewRoute(Move):
    provider: _Line
    preset: _Line | None


class NewKey(_Edit):
    route: _Line
    base_url: _Line
    """The endpoint that the page showed when the key was typed."""
    key: str
    position: Annotated[int, msgspec.Meta(ge=0)] = 0


class DefaultModel(_Edit):
    model: _Line


class RouteName(_Edit):
    route: _Line


class Prompt(msgspec.Struct, forbid_unknown_fields=True):
    model: _Line
    prompt: Annotated[str, msgspec.Meta(min_length=1)]


async def read_form[F: msgspec.Struct](request: Request, kind: type[F]) -> F:
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise Refusal(415, "Expected a body of the type application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            async for piece in request.stream():
                body += piece
                if len(body) > _LARGEST_BODY:
                    raise Refusal(413, f"The page takes at most {_LARGEST_BODY >> 10} KiB.")
    except TimeoutError:
        raise Refusal(408, f"The form did not arrive in {_BODY_TIMEOUT} s.") from None
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, str(error)) from None
