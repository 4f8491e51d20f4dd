"""Turn a line of an OpenAI batch file into the fields of an ordinary row.

Nothing in a line's body is dropped in silence: it is an option, is sent as written, or is refused.
"""

from typing import Any

from ._fields import Fields

ENVELOPE = {"method", "url", "body"}
_SAME_NAME = {
    *("messages", "tools", "max_tokens", "temperature", "top_p", "stop", "seed"),
    *("reasoning_effort", "tool_choice", "parallel_tool_calls"),
}
_RENAMED = {
    "chat/completions": {"max_completion_tokens": "max_tokens"},
    "responses": {"input": "messages", "instructions": "system", "max_output_tokens": "max_tokens"},
}
_TRANSPORT = {"stream", "stream_options"}  # The route decides these, and the answer is the same.


def is_openai_line(fields: Fields) -> bool:
    return (
        isinstance(fields.get("body"), dict)
        and bool(fields.keys() & {"custom_id", "url"})
        and not fields.keys() & {"prompt", "messages"}
    )


def openai_request(fields: Fields, batch_model: str | None) -> Fields:
    """The line's messages and options. Raises ValueError if a batch cannot answer it."""
    url = str(fields.get("url", "/v1/chat/completions"))
    renamed = next((names for end, names in _RENAMED.items() if url.endswith(end)), None)
    if renamed is None:
        raise ValueError(
            f"its url is {url[:80]!r}. A batch answers /v1/chat/completions and /v1/responses."
        )
    body = {name: value for name, value in fields["body"].items() if value is not None}
    if body.pop("n", 1) != 1 or body.get("logprobs") or body.get("top_logprobs"):
        raise ValueError("a record holds one answer and no logprobs. Remove n and logprobs.")
    given: Fields = {}
    if model := body.pop("model", None):
        given["model"] = _on_route(model, batch_model)
    if effort := _take(body, "reasoning", "effort"):
        given["reasoning_effort"] = effort
    match body:
        case {"response_format": {"json_schema": {"schema": dict(schema)}}}:
            given["output"] = schema
            del body["response_format"]
        case {"text": {"format": {"schema": dict(schema)}}}:
            given["output"] = schema
            _take(body, "text", "format")
    for name, value in body.items():
        if name in _SAME_NAME or name in renamed:
            given[renamed.get(name, name)] = value
        elif name not in _TRANSPORT:
            given.setdefault("extra_body", {})[name] = value
    if not given.get("messages"):
        raise ValueError("its body has no messages or input. Add them or remove the row.")
    if "input" in body and isinstance(given["messages"], str):
        given["prompt"] = given.pop("messages")
    return given


def _on_route(model: object, batch_model: str | None) -> str:
    """A body has the server's own name for a model, which may hold a slash but names no route."""
    if not isinstance(model, str):
        raise ValueError("its model is not text. Put it in quotes.")
    if not batch_model:
        raise ValueError(f"its model has no route. Name one, as with -m openai/{model[:80]}.")
    route = batch_model.partition("/")[0]
    if batch_model == f"{route}/{model}":
        return batch_model
    return f"{route}/{model.removeprefix(f'{route}/')}"


def _take(body: Fields, outer: str, inner: str) -> Any:
    """Removes body[outer][inner], without changing the row's own copy of body[outer]."""
    if not isinstance(body.get(outer), dict):
        return None
    rest = dict(body.pop(outer))
    taken = rest.pop(inner, None)
    if rest:
        body[outer] = rest
    return taken
