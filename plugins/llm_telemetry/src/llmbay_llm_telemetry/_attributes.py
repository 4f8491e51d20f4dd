"""Requests and replies in the words of the GenAI semantic conventions, version 0.1."""

import json
from typing import Any
from urllib.parse import urlsplit

from llmbay import (
    Block,
    Document,
    Embeddings,
    EmbedRequest,
    Generation,
    Image,
    Message,
    Reasoning,
    Reply,
    Request,
    Result,
    Route,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from llmbay_tokens import Charge, total_cost

Attributes = dict[str, Any]
USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}
_PARAMS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "seed": "seed",
    "stop": "stop_sequences",
    "reasoning_effort": "reasoning.level",
}


def of_model(model: str, generation: Generation) -> Attributes:
    name, _, model_id = model.partition("/")
    plugin = generation.owner(name).plugin if name in generation.routes else None
    return {
        "gen_ai.provider.name": plugin.removeprefix("llm_") if plugin else name,
        "gen_ai.request.model": model_id or model,
        "llmbay.route": name,
    }


def of_server(route: Route | None) -> Attributes:
    if route is None or not route.origin:
        return {}
    url = urlsplit(route.origin)
    port = url.port or (443 if url.scheme == "https" else 80)
    return {"server.address": url.hostname, "server.port": port}


def of_params(params: dict[str, Any]) -> Attributes:
    return {f"gen_ai.request.{_PARAMS[k]}": value for k, value in params.items() if k in _PARAMS}


def of_request(request: Request | EmbedRequest) -> Attributes:
    """The tenant is for spans alone, since it has too many values for a metric."""
    tenant: Attributes = {"llmbay.tenant": request.tenant} if request.tenant else {}
    if isinstance(request, EmbedRequest):
        return tenant | {"llmbay.texts": len(request.texts)}
    return tenant | of_params(request.params.given())


def of_cost(charges: list[Charge], name: str) -> Attributes:
    """An unknown cost is left out."""
    if (dollars := total_cost(charges)) is None:
        return {}
    is_estimate = any(each.spent.usage and each.spent.usage.estimated for each in charges)
    return {name: dollars} | ({"llmbay.cost_estimated": True} if is_estimate else {})


def of_reply(reply: Result) -> Attributes:
    found = {
        "gen_ai.response.finish_reasons": isinstance(reply, Reply) and (reply.finish_reason,),
        "gen_ai.embeddings.dimension.count": isinstance(reply, Embeddings) and reply.dimensions,
        "gen_ai.response.model": reply.served_model,
        "llmbay.request_id": reply.request_id,
    }
    return {name: value for name, value in found.items() if value}


def of_usage(usage: Usage, prefix: str) -> Attributes:
    """Parts of the two totals are left out when they are zero."""
    counts = {name: getattr(usage, field) for field, name in USAGE.items()}
    return {prefix + name: count for name, count in counts.items() if count or "." not in name}


def input_content(request: Request) -> Attributes:
    found = {"gen_ai.input.messages": json.dumps(list(map(_message, request.messages)))}
    if request.tools:
        tools = [
            {"type": "function", "name": t.name, "description": t.description}
            | {"parameters": t.parameters}
            for t in request.tools
        ]
        found["gen_ai.tool.definitions"] = json.dumps(tools)
    return found


def output_content(reply: Reply) -> Attributes:
    reason = "tool_call" if reply.finish_reason == "tool_calls" else reply.finish_reason
    message = _message(reply.message) | {"finish_reason": reason}
    return {"gen_ai.output.messages": json.dumps([message])}


def _message(message: Message) -> Attributes:
    return {"role": message.role, "parts": list(filter(None, map(_part, message.blocks)))}


def _part(block: Block) -> Attributes | None:
    """Provider state and the bytes of files stay out."""
    match block:
        case Text():
            return {"type": "text", "content": block.text}
        case Reasoning():
            return {"type": "reasoning", "content": block.text}
        case ToolCall():
            arguments = block.raw if block.error else block.arguments
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
        case Image() | Document():
            modality = "image" if isinstance(block, Image) else "document"
            if block.file_id:
                return {"type": "file", "modality": modality, "file_id": block.file_id}
            if block.is_inline:
                return {"type": modality, "mime_type": block.split()[0]}
            # A signed URL has its secret in the query.
            return {"type": "uri", "modality": modality, "uri": block.url.partition("?")[0]}
    return None
