"""Hold a request body against the official SDKs' request types. Unknown fields are faults."""

import collections.abc
import functools
import types
import typing

import typing_extensions

_hints = functools.cache(lambda kind: typing_extensions.get_type_hints(kind, include_extras=True))


def request_type(protocol):
    if protocol == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as kind
    elif protocol == "responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as kind,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as kind,
        )
    return kind


def faults(value, kind, where="body"):
    if where == "body.stream":  # the types of the two forms differ in this field alone
        kind = bool
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return faults(value, arguments[0], where)
    if isinstance(kind, typing_extensions.TypeAliasType):
        return faults(value, kind.__value__, where)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, option, where) for option in arguments), key=len)
    if origin is typing.Literal:
        fits = value in arguments
    elif typing_extensions.is_typeddict(kind):
        if fits := isinstance(value, dict):
            return _field_faults(value, _hints(kind), where)
    elif origin in (dict, collections.abc.Mapping):
        fits = isinstance(value, dict)
    elif origin is not None:
        if fits := isinstance(value, list):
            return [
                f for i, v in enumerate(value) for f in faults(v, arguments[0], f"{where}[{i}]")
            ]
    else:
        fits = isinstance(value, (int, float) if kind is float else kind)
    return [] if fits else [f"{where} is not {kind}"]


def _field_faults(value, fields, where):
    required = {name for name, kind in fields.items() if typing.get_origin(kind) is typing.Required}
    found = [f"{where}.{name} is missing" for name in required - value.keys()]
    for name, part in value.items():
        here = f"{where}.{name}"
        found += faults(part, fields[name], here) if name in fields else [f"{here} is unknown"]
    return found
