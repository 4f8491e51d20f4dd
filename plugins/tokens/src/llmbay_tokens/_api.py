"""The public `count` and `fit`, which take a blocking kernel or an async one."""

import asyncio
from typing import Any, Unpack

from msgspec.structs import replace

from llmbay import (
    AsyncKernel,
    Host,
    Input,
    Kernel,
    LLMError,
    Message,
    Options,
    Reply,
    Request,
    Route,
    paired,
)

from ._counting.counter import Count, Counter
from ._fitting.budget import Fitting, least
from ._fitting.fitted import Cutter, Fitted
from ._fitting.summaries import summary_of
from ._meter import Meter, named_tokenizer, tokenizer_of
from ._plugin import Tokens

_NO_ROUTE = Route("any")
_NO_MODEL = "any/model"
# A summary goes where the call would, on the same key and the same bill.
_WHOSE_CALL = ("tenant", "api_key", "base_url", "context", "timeout")


def count(
    kernel: Kernel | AsyncKernel | Host,
    messages: Input,
    *,
    tokenizer: str | None = None,
    **options: Unpack[Options],
) -> Count:
    """The input tokens of `kernel.complete(messages, **options)`.

    `tokenizer` takes the place of the model's own. Otherwise the count is corrected by what
    the model's server has reported so far. For a task it is the highest among its models.
    """
    host = kernel if isinstance(kernel, Host) else kernel.host
    options["model"] = options.get("model") or host.generation.model or _NO_MODEL
    request = Request.build(host, messages, **options)
    models = _models(host, request.model)
    return _highest([_count(host, request.replace(model=model), tokenizer) for model in models])


def _count(host: Host, request: Request, tokenizer: str | None) -> Count:
    meter, route = _meter(host), _route(host, request.model)
    counter, reason = _counter(meter, route, request.model_id, tokenizer)
    counted = tokens = counter.total(request)
    if not tokenizer:
        tokens = meter.corrections(request.model, route).correction(counter).apply(counted)
    reason = reason or counter.why_inexact(request)
    if tokens != counted:
        corrected = f"corrected from {counted:,} by what the server has reported"
        reason = f"{reason}; {corrected}" if reason else corrected
    return Count(tokens, not reason, counter.name, reason)


def count_text(
    kernel: Kernel | AsyncKernel,
    text: str,
    *,
    model: str | None = None,
    tokenizer: str | None = None,
) -> Count:
    """The tokens of a text alone, with no framing and no correction."""
    host, counts = kernel.host, []
    for each in _models(host, model or host.generation.model or _NO_MODEL):
        route, model_id = _route(host, each), each.partition("/")[2]
        counter, reason = _counter(_meter(host), route, model_id, tokenizer)
        tokens = counter.text(Message.user(text).text)
        counts.append(Count(tokens, not reason, counter.name, reason))
    return _highest(counts)


def _highest(counts: list[Count]) -> Count:
    highest = max(counts, key=int)
    if all(count == highest for count in counts):
        return highest
    reason = "; ".join(filter(None, ["the highest among the task's models", highest.reason]))
    return replace(highest, exact=False, reason=reason)


def fit(
    kernel: Kernel | AsyncKernel,
    messages: Input,
    *,
    budget: int | None = None,
    summarize: bool = False,
    shorten_system: bool = False,
    **options: Unpack[Options],
) -> Fitted:
    """A history that fits the model's window with the output reserved, or `context_overflow`.

    For a task, the history is fitted to the tightest model, so that any of them may answer.
    """
    fitting = Fitting(budget=budget, summarize=summarize, shorten_system=shorten_system)
    if not summarize:
        return _cutter(kernel.host, messages, fitting, options).finish()
    if isinstance(kernel, AsyncKernel):
        raise TypeError("A summary needs a call. With AsyncKernel, use `await afit(...)`.")
    cutter = _cutter(kernel.host, messages, fitting, options)
    return kernel.run(_summarized(kernel.aio, cutter, options))


async def afit(
    kernel: AsyncKernel,
    messages: Input,
    *,
    budget: int | None = None,
    summarize: bool = False,
    shorten_system: bool = False,
    **options: Unpack[Options],
) -> Fitted:
    """`fit` that leaves the event loop free while it loads, counts and summarises."""
    fitting = Fitting(budget=budget, summarize=summarize, shorten_system=shorten_system)
    cutter = await asyncio.to_thread(_cutter, kernel.host, messages, fitting, options)
    return await _summarized(kernel, cutter, options)


def _cutter(host: Host, messages: Input, fitting: Fitting, options: Options) -> Cutter:
    request = Request.build(host, messages, **options)
    paired(request.messages)
    meter, cutters = _meter(host), []
    requests = [request.replace(model=model) for model in _models(host, request.model)]
    routes = [host.generation.route(routed.model) for routed in requests]
    windows = map(meter.window, requests, routes, strict=True)
    most_output = least(*(window.max_tokens for window in windows))
    for routed, route in zip(requests, routes, strict=True):
        counter = _counter(meter, route, routed.model_id, None)[0]
        if cutter := meter.cutter(routed, route, fitting, counter, most_output):
            cutters.append(cutter)
    if cutters:
        return min(cutters, key=lambda each: each.room / each.counter.total(each.request))
    raise LLMError(
        f"The window of {request.model} is not known. Set its context_window under `models:`, "
        "or pass budget=.",
        code="invalid_request",
    )


async def _summarized(kernel: AsyncKernel, cutter: Cutter, options: Options) -> Fitted:
    kept: dict[str, Any] = {name: value for name, value in options.items() if name in _WHOSE_CALL}

    async def ask(prompt: Message, max_tokens: int | None) -> Reply:
        return await kernel.complete(
            prompt, model=cutter.request.model, max_tokens=max_tokens, **kept
        )

    return cutter.finish(await summary_of(cutter, ask, _meter(kernel.host).summaries))


def _meter(host: Host) -> Meter:
    plugin = host.plugin(Tokens)
    return plugin.meter if plugin else Meter(host)


def _models(host: Host, name: str) -> list[str]:
    """A task's models that have a route. If none has, the first is kept to raise the error."""
    generation = host.generation
    models = generation.behind(name)
    return [m for m in models if m.partition("/")[0] in generation.routes] or [models[0]]


def _route(host: Host, model: str) -> Route:
    return _NO_ROUTE if model == _NO_MODEL else host.generation.route(model)


def _counter(
    meter: Meter, route: Route, model_id: str, tokenizer: str | None
) -> tuple[Counter, str | None]:
    named = tokenizer or named_tokenizer(route, model_id)
    return meter.load(named or tokenizer_of(route, model_id), model_id, strict=bool(named))
