"""Fit a request to a route of another protocol. What cannot be carried is refused by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from llmbay import LLMError, ModelFacts, Output, Params, Request, VendorTool, deep_merge

from ._entries import UnreadTool
from ._protocols import inner

_OPENAI = ("chat", "responses")
# These label a request, or tune its caching and delivery. None of them changes the answer.
_NO_PART_OF_THE_QUESTION = {
    *("stream_options", "metadata", "safety_identifier", "client_metadata", "cache_control"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("reasoning.summary", "reasoning.generate_summary", "thinking.display"),
}
_AS_IF_LEFT_OUT: dict[str, tuple[Any, ...]] = {
    # Elsewhere false and 0 may well ask for something, as `enable_thinking: false` does.
    **dict.fromkeys(("store", "background", "logprobs", "top_logprobs"), (False,)),
    "n": (1,),
    "logit_bias": ({},),
    "service_tier": ("auto", "default", "standard_only"),
    "modalities": (["text"],),
    "truncation": ("disabled",),
    "include": (["reasoning.encrypted_content"],),
    "verbosity": ("medium",),
    "text.verbosity": ("medium",),
    "context_management": ({"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},),
    "thinking.type": ("enabled", "disabled", "adaptive"),
}
_EFFORT_FIELDS = ("reasoning.effort", "thinking.budget_tokens", "output_config.effort")
_FORMAT_FIELDS = ("response_format", "text.format", "output_config.format", "output_format")
_HOLDERS = ("reasoning", "text", "thinking", "output_config")
_IN_BOTH_OF_OPENAI = ("store", "service_tier")


def cross(
    source: str, given: Mapping[str, Any], headers: Mapping[str, str], request: Request
) -> Request:
    """`given` and `headers` are the client's. What middleware has added beside them stays."""
    params, target = request.params, request.route.protocol
    facts = request.route.facts(request.model_id)
    extra = {name: value for name, value in params.extra_body.items() if name not in given}
    own = {name: value for name, value in params.extra_body.items() if name in given}
    output, refused = request.output, []
    for name, value in _fields(own):
        if (
            value in (None, "", [])
            or name in _NO_PART_OF_THE_QUESTION
            or value in _AS_IF_LEFT_OUT.get(name, ())
        ):
            continue
        if name in _EFFORT_FIELDS and params.reasoning_effort:
            continue
        if name in _IN_BOTH_OF_OPENAI and source in _OPENAI and target in _OPENAI:
            extra[name] = value
        elif name in ("verbosity", "text.verbosity") and target in _OPENAI:
            spelt = {"verbosity": value}
            extra = deep_merge(extra, spelt if target == "chat" else {"text": spelt})
        elif name not in _FORMAT_FIELDS:
            refused.append(f"`{name}`")
        elif (kind := inner(value, "type")) == "text":
            continue
        elif target in _OPENAI and (kind == "json_object" or facts.json_schema is not False):
            extra = deep_merge(extra, _openai_format(value, target))
        elif kind == "json_schema" and isinstance(schema := _flat(value).get("schema"), dict):
            output = Output(schema)
        else:
            refused.append(f"`{name}` of the type {kind!r}")
    for tool in request.tools:
        if isinstance(tool, UnreadTool):
            raise LLMError(tool.fault, code="invalid_request")
        if isinstance(tool, VendorTool):
            refused.append(f"the tool {tool.name!r} of the type {tool.definition['type']!r}")
    if refused:
        raise LLMError(
            f"{request.model} speaks another protocol, which cannot carry {', '.join(refused)}. "
            "Nothing was sent. Leave that out, or use a model of the request's own protocol.",
            code="unsupported",
        )
    kept = {name: value for name, value in params.extra_headers.items() if name not in headers}
    changes = {"extra_body": extra, "extra_headers": kept} | _without_idle_values(params, facts)
    return request.replace(params=params.model_copy(update=changes), output=output)


def _fields(given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        if name in _HOLDERS and isinstance(value, dict):
            yield from ((f"{name}.{key}", each) for key, each in value.items())
        else:
            yield name, value


def _flat(wanted: Any) -> dict[str, Any]:
    """A format as Responses spells it."""
    if not isinstance(wanted, dict):
        raise LLMError("The answer's format must be an object.", code="invalid_request")
    nested = wanted.get("json_schema")
    return {"type": wanted.get("type"), **nested} if isinstance(nested, dict) else wanted


def _openai_format(wanted: Any, target: str | None) -> dict[str, Any]:
    flat = _flat(wanted)
    if flat.get("type") == "json_schema":
        flat = {"name": "output", "strict": False} | flat
        if target == "chat":
            flat = {"type": flat.pop("type"), "json_schema": flat}
    return {"response_format": flat} if target == "chat" else {"text": {"format": flat}}


def _without_idle_values(params: Params, facts: ModelFacts) -> dict[str, Any]:
    """Clients send these as a matter of course, and would get the same answer without them."""
    refuses = (*facts.refuses, *facts.refuses_while_reasoning)
    idle = {"frequency_penalty": 0, "presence_penalty": 0, "temperature": 1, "top_p": 1}
    changes: dict[str, Any] = {
        name: None
        for name, value in idle.items()
        if name in refuses and getattr(params, name) == value
    }
    if "user" in refuses:
        changes["user"] = None
    if params.reasoning_effort == "none" and facts.efforts == ():
        changes["reasoning_effort"] = None
    if facts.max_output and (params.max_tokens or 0) > facts.max_output:
        changes["max_tokens"] = facts.max_output  # The model would stop there in any case.
    return changes
