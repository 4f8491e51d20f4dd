"""Write a generateContent request. The body is the same for a stream and for a whole answer."""

import re
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from llmbay import (
    Call,
    LLMError,
    Output,
    Params,
    Request,
    Tool,
    VendorTool,
    deep_merge,
    map_subschemas,
    sent_name,
)
from llmbay_llm_http import Body, encoded, json_body, may_constrain, object_schema

from ._history import history
from ._stream import PROTOCOL

_BUDGETS = {"minimal": 512, "low": 2048, "medium": 8192}
_LARGEST_BUDGET = 24_576
_MODES = {"none": "NONE", "required": "ANY"}
# The objects that both this module and extra_body may fill. Others may hold the user's own names.
_MERGED = ("generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig")


def encode_request(call: Call) -> Body:
    request: Request = call.request
    request = request.replace(params=_with_adapted_extras(request.params))
    system, contents = history(request.messages, request.model)
    body: dict[str, Any] = {"contents": contents}
    if system:
        body["systemInstruction"] = {"parts": system}
    if request.tools:
        body["tools"] = [{"functionDeclarations": encoded(request.tools, PROTOCOL, _declaration)}]
        if calling := _calling(request):
            body["toolConfig"] = {"functionCallingConfig": calling}
    if config := _generation_config(call):
        body["generationConfig"] = config
    return json_body(body, request)


def _with_adapted_extras(params: Params) -> Params:
    if not params.extra_body:
        return params
    # A gateway's own fields keep their spelling.
    extras = _in_camel_case(params.extra_body, only=("systemInstruction",))
    match extras:
        case {"generationConfig": {"candidateCount": count}} if count != 1:
            message = "extra_body cannot change candidateCount: a call gets one answer."
            raise LLMError(f"{message} Remove it.", code="invalid_request")
    if params.tool_choice == "none":  # The mode NONE holds back functions, but not a search.
        extras.pop("tools", None)
    return params.model_copy(update={"extra_body": extras})


def _in_camel_case(fields: dict[str, Any], only: tuple[str, ...] | None = None) -> dict[str, Any]:
    """Google takes a field in either spelling, but two spellings of one would not be merged."""
    renamed: dict[str, Any] = {}
    for written, value in fields.items():
        name = re.sub("_([a-z])", lambda found: found[1].upper(), written)
        if name in _MERGED and isinstance(value, dict):
            value = _in_camel_case(value)
        elif only and name not in only:
            name = written
        renamed[name] = deep_merge(renamed.get(name), value)
    return renamed


def _generation_config(call: Call) -> dict[str, Any]:
    params, output = call.request.params, call.request.output
    config = {
        "maxOutputTokens": params.max_tokens,
        "temperature": params.temperature,
        "topP": params.top_p,
        "topK": params.top_k,
        "frequencyPenalty": params.frequency_penalty,
        "presencePenalty": params.presence_penalty,
        "stopSequences": params.stop or None,
        "seed": params.seed,
        "responseLogprobs": None if params.logprobs is None else True,
        "logprobs": params.logprobs or None,
        "thinkingConfig": _thinking(call),
    }
    if output and call.facts.json_schema is not False and may_constrain(call):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": _format(output)}
    return {name: value for name, value in config.items() if value is not None}


def _thinking(call: Call) -> dict[str, Any] | None:
    effort = call.request.params.reasoning_effort
    if effort == "none":
        return {"thinkingBudget": 0}
    # Unless it is asked to show its thoughts, a model sends only their signature.
    shown = {"includeThoughts": True}
    if effort is None:
        return None if call.facts.default_effort in (None, "none") else shown
    if "gemini-2." in call.request.model_id:  # Levels came with Gemini 3.
        return {**shown, "thinkingBudget": _BUDGETS.get(effort, _LARGEST_BUDGET)}
    return {**shown, "thinkingLevel": effort.upper()}


def _calling(request: Request) -> dict[str, Any] | None:
    choice = request.params.tool_choice
    if request.params.parallel_tool_calls is False and choice != "none":
        raise LLMError(
            f"{request.model} cannot be held to one call at a time. Nothing was sent. "
            "Remove parallel_tool_calls.",
            code="unsupported",
        )
    if choice is None or choice == "auto":
        # Gemini enforces the schemas of all tools or of none.
        return {"mode": "VALIDATED"} if any(tool.strict for tool in request.tools) else None
    if choice in _MODES:
        return {"mode": _MODES[choice]}
    return {"mode": "ANY", "allowedFunctionNames": [sent_name(choice)]}


def _declaration(tool: Tool) -> Raw:
    if isinstance(tool, VendorTool):
        raise LLMError(
            f"The tool {tool.name!r} is another vendor's. Nothing was sent. Remove it; Gemini's "
            'own go in extra_body, as {"tools": [{"googleSearch": {}}]}.',
            code="unsupported",
        )
    fields = {"name": sent_name(tool.name), "description": tool.description}
    return Raw(encode({**fields, "parametersJsonSchema": _adapted(object_schema(tool.parameters))}))


def _format(output: Output) -> Any:
    if PROTOCOL not in output.memo:
        output.memo[PROTOCOL] = Raw(encode(_adapted(output.schema)))
    return output.memo[PROTOCOL]


def _adapted(schema: dict[str, Any]) -> dict[str, Any]:
    """The same schema in Gemini's words. It has no `const`, and takes nothing beside a `$ref`."""
    adapted = map_subschemas({k: v for k, v in schema.items() if k != "$schema"}, _adapted)
    if type(adapted.get("const")) in (str, int, float):
        adapted["enum"] = [adapted.pop("const")]
    if "$ref" in adapted and "anyOf" not in adapted and any(key[:1] != "$" for key in adapted):
        adapted["anyOf"] = [{"$ref": adapted.pop("$ref")}]
    return adapted
