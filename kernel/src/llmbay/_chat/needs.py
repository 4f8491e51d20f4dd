"""What does this request need that this model lacks? The kernel and routers both ask here."""

from collections.abc import Iterable

from .._core.params import Params
from .._core.routes import Route
from .._tools.calls import ToolCall
from .blocks import Document, Image, Text, ToolResult
from .request import Request

_ABILITIES = {
    "tools": "tools",
    "images": "images",
    "documents": "documents",
    "schema": "json_schema",
}


def lacking(
    request: Request, route: Route, model_id: str, *, proven: bool = False, also: Iterable[str] = ()
) -> list[str]:
    """What stands between the request and the model, in words; empty if nothing does.

    With `proven`, an unknown ability counts as lacking, and `output=` needs constrained
    decoding. `also` adds abilities: `tools`, `images`, `documents` or `schema`.
    """
    facts, params = route.facts(model_id), route.params(model_id, request.params)
    if not (proven or facts.model_fields_set):
        return []
    needs = _features(request, params) | set(also)
    if proven and request.output:
        needs.add("schema")
    lacks = []
    for need, fact in _ABILITIES.items():
        has = getattr(facts, fact)
        if need in needs and (has is False or (proven and has is None)):
            lacks.append(need if has is False else f"{need} (not known)")
    lacks += sorted(needs.intersection(facts.refuses))
    effort = params.reasoning_effort
    if (effort or facts.default_effort or "none") != "none":
        remedy = " (set reasoning_effort to none)" if "none" in (facts.efforts or ()) else ""
        refused = needs.intersection(facts.refuses_while_reasoning).difference(facts.refuses)
        lacks += [f"{need} while reasoning{remedy}" for need in sorted(refused)]
    if effort and facts.efforts is None and proven:
        lacks.append(f"reasoning_effort {effort} (not known)")
    elif effort and facts.efforts is not None and effort not in facts.efforts:
        lacks.append(
            f"reasoning_effort {effort} (it takes: {', '.join(facts.efforts) or 'no effort'})"
        )
    if facts.max_output and (params.max_tokens or 0) > facts.max_output:
        lacks.append(f"max_tokens {params.max_tokens} (its limit is {facts.max_output})")
    return lacks


def _features(request: Request, params: Params) -> set[str]:
    needs = set(params.given())
    if not request.tools:
        needs -= {"tool_choice", "parallel_tool_calls"}
    else:
        needs.add("tools")
        if any(tool.strict for tool in request.tools):
            needs.add("strict_tools")
        if params.tool_choice == "auto":
            needs.remove("tool_choice")
        elif params.tool_choice not in (None, "none"):
            needs.add("forced_tool_choice")
    if request.messages[-1].role == "assistant":
        needs.add("prefill")
    for message in request.messages:
        if (held := message.memo.get(_features)) is None:
            held = message.memo[_features] = _block_features(message.blocks)
            if message.name:
                held.add("speaker_names")
        needs |= held
    return needs


def _block_features(blocks: Iterable[object]) -> set[str]:
    needs = set()
    for block in blocks:
        if type(block) is Text:
            continue
        if isinstance(block, ToolCall):
            needs.add("tools")
        elif isinstance(block, ToolResult):
            needs |= _block_features(block.content)
        elif isinstance(block, Image):
            needs.add("images")
            if block.url.startswith("http"):
                needs.add("image_urls")
            if block.detail:
                needs.add("image_detail")
        elif isinstance(block, Document) and not block.is_text:  # any model can read text
            needs.add("documents")
            if block.url.startswith("http"):
                needs.add("document_urls")
    return needs
