"""Write a Messages request."""

from typing import Any

from msgspec.json import encode

from llmbay import Call, LLMError, Params, sent_name
from llmbay_llm_http import (
    Body,
    Forwarded,
    Writers,
    forwarded_body,
    json_body,
    may_constrain,
    split_system,
)

from ._history import history, merged_turns
from ._presets import preset_of
from ._settings import AnthropicRoute
from ._tools import Schemas, has_cache_mark

VERSION = "2026-10-21"
_LAST_VERSION_WITH_SAMPLING = "2023-06-01"
_VERSIONS_ON_VERTEX = {_LAST_VERSION_WITH_SAMPLING: "vertex-2023-10-16"}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_LEAST_BUDGET = 1024
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768, "max": 60_000}


def encode_request(call: Call, unbound: bool, streams: bool) -> tuple[Body, dict[str, str]]:
    """The body and headers. With `unbound`, the server may drop thinking that no longer fits."""
    body, headers = _addressed(call, _body(call), streams)
    if unbound:
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        body["thinking"] = body.get("thinking", {"type": "adaptive"}) | binding
        headers["anthropic-beta"] = f"{headers.get('anthropic-beta', '')},{_BINDING_BETA}".lstrip(
            ","
        )
    return json_body(body, call.request), headers


def encode_forwarded(
    call: Call, forwarded: Forwarded, streams: bool
) -> tuple[bytes, dict[str, str]]:
    model = call.request.model
    writers = Writers(_body, lambda run: merged_turns(run, model)[0], system_field="system")
    body, headers = _addressed(call, forwarded_body(call, forwarded, writers), streams)
    for name, betas in call.route.params(call.request.model_id).extra_headers.items():
        if name.lower() == "anthropic-beta":  # The client's own come on top of the route's.
            both = f"{betas},{headers['anthropic-beta']}".replace(" ", "").split(",")
            headers["anthropic-beta"] = ",".join(dict.fromkeys(both))
    return encode(body), headers


def _addressed(
    call: Call, fields: dict[str, Any], streams: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The body with its model, and the headers."""
    params = call.request.params
    body = {"model": call.request.model_id, "stream": streams} | fields
    samples = (params.temperature, params.top_p, params.top_k) != (None, None, None)
    headers = {"anthropic-version": _LAST_VERSION_WITH_SAMPLING if samples else VERSION}
    headers |= {name.lower(): value for name, value in params.extra_headers.items()}
    if preset_of(call) == "vertex":  # which has the model in the URL, and the version in the body
        version = headers["anthropic-version"]
        body |= {"model": None, "anthropic_version": _VERSIONS_ON_VERTEX.get(version, version)}
        if "anthropic-version" not in map(str.lower, params.extra_headers):
            del headers["anthropic-version"]
    return {name: value for name, value in body.items() if value is not None}, headers


def _body(call: Call) -> dict[str, Any]:
    request, params = call.request, call.request.params
    system, messages = split_system(request.messages)
    system_blocks, turns, is_marked = history(messages, request.model)
    is_marked = is_marked or any(map(has_cache_mark, request.tools))
    body: dict[str, Any] = {
        "max_tokens": params.max_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "stop_sequences": params.stop or None,
        "seed": params.seed,
        "top_k": params.top_k,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "metadata": {"user_id": params.user} if params.user else None,
        # The caller's own marks may use up the four that are allowed, or have another lifetime.
        "cache_control": None if is_marked else _cache_control(call),
        **_thinking(call),
    }
    schemas = Schemas(request)
    if request.tools:
        body |= {"tools": schemas.tools(request.tools), "tool_choice": _choice(params)}
    if (
        request.output
        and call.facts.json_schema is not False
        and may_constrain(call, by_default=True)
    ):
        if schema := schemas.output(request.output):
            body.setdefault("output_config", {})["format"] = {
                "type": "json_schema",
                "schema": schema,
            }
        elif call.facts.json_schema:  # for any other model, the kernel has already asked in words
            system = f"{system}\n\n{request.output.instruction}".lstrip()
    if system and system_blocks:
        system_blocks.insert(0, {"type": "text", "text": system})
    body |= {"system": system_blocks or system or None, "messages": turns}
    return {name: value for name, value in body.items() if value is not None}


def _cache_control(call: Call) -> dict[str, str] | None:
    """Writing the cache costs extra, so a lone question, which nothing will follow, skips it."""
    settings, request = call.route.settings, call.request
    assert isinstance(settings, AnthropicRoute)
    goes_on = request.tools or any(message.role == "assistant" for message in request.messages)
    if settings.prompt_cache == "off" or not goes_on:
        return None
    return {"type": "ephemeral"} | ({"ttl": "1h"} if settings.prompt_cache == "1h" else {})


def _thinking(call: Call) -> dict[str, Any]:
    params, style = call.request.params, call.facts.plugin_key("thinking")
    effort = params.reasoning_effort
    if effort == "none":
        return {"thinking": {"type": "between_tools" if style == "between_tools" else "disabled"}}
    if effort and style == "budget":
        budget = min(_BUDGETS.get(effort, _LEAST_BUDGET), (params.max_tokens or 0) * 3 // 4)
        if (params.max_tokens or 0) <= _LEAST_BUDGET:
            raise LLMError(
                f"{call.request.model} needs over {_LEAST_BUDGET} tokens to think. "
                "Raise max_tokens, or set reasoning_effort to none.",
                code="unsupported",
            )
        return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _LEAST_BUDGET)}}
    # Unless it is asked to show its thinking, a model sends only the signature.
    shown = {"thinking": {"type": "adaptive", "display": "summarized"}}
    if effort:
        return {**shown, "output_config": {"effort": effort}}
    forced = params.tool_choice not in (None, "auto", "none")
    return shown if call.facts.default_effort not in (None, "none") and not forced else {}


def _choice(params: Params) -> dict[str, Any] | None:
    name = params.tool_choice and sent_name(params.tool_choice)
    one_at_a_time = params.parallel_tool_calls is False
    if name is None and not one_at_a_time:
        return None
    kind = {None: "auto", "auto": "auto", "none": "none", "required": "any"}.get(name)
    choice: dict[str, Any] = {"type": kind} if kind else {"type": "tool", "name": name}
    return (
        choice | {"disable_parallel_tool_use": True} if one_at_a_time and kind != "none" else choice
    )
