"""`count` and `fit`, for either kind of kernel."""

from __future__ import annotations

import asyncio
from typing import Unpack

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

from ._budget import Fitting
from ._counter import Count, Counter
from ._fitted import Cutter, Fitted
from ._meter import Meter, named_tokenizer, tokenizer_of
from ._plugin import Tokens

_NO_ROUTE = Route("any")
_NO_MODEL = "any/model"


def count(
    kernel: Kernel | AsyncKernel | Host,
    messages: Input,
    *,
    tokenizer: str | None = None,
    **options: Unpack[Options],
) -> Count:
    """The input tokens of `kernel.complete(messages, **options)`.

    `tokenizer` takes the place of the model's own. Otherwise the count is corrected by what
    the model's server has reported so far.
    """
    host = kernel if isinstance(kernel, Host) else kernel.host
    request = Request.build(messages, host.generation.model or _NO_MODEL, **options)
    meter, route = _meter(host), _route(host, request.model)
    counter, reason = _counter(meter, route, request.model_id, tokenizer)
    counted = tokens = counter.total(request)
    if not tokenizer:
        tokens = meter.lessons(request.model, route).correction(counter).apply(counted)
    reason = reason or counter.doubt(request)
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
    model = model or kernel.host.generation.model or _NO_MODEL
    route, model_id = _route(kernel.host, model), model.partition("/")[2]
    counter, reason = _counter(_meter(kernel.host), route, model_id, tokenizer)
    return Count(counter.text(Message.user(text).text), not reason, counter.name, reason)


def fit(
    kernel: Kernel | AsyncKernel,
    messages: Input,
    *,
    budget: int | None = None,
    summarize: bool = False,
    shorten_system: bool = False,
    **options: Unpack[Options],
) -> Fitted:
    """A history that fits the model's window with the output reserved, or `context_overflow`."""
    fitting = Fitting(budget=budget, summarize=summarize, shorten_system=shorten_system)
    if not summarize:
        return _cutter(kernel.host, messages, fitting, options).finish()
    if isinstance(kernel, AsyncKernel):
        raise TypeError("A summary needs a call. With AsyncKernel, use `await afit(...)`.")
    return kernel.run(_summarized(kernel.aio, _cutter(kernel.host, messages, fitting, options)))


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
    return await _summarized(kernel, cutter)


def _cutter(host: Host, messages: Input, fitting: Fitting, options: Options) -> Cutter:
    request = Request.build(messages, host.generation.model, **options)
    paired(request.messages)
    meter, route = _meter(host), host.generation.route(request.model)
    counter = _counter(meter, route, request.model_id, None)[0]
    if cutter := meter.cutter(request, route, fitting, counter):
        return cutter
    raise LLMError(
        f"The window of {request.model} is not known. Set its context_window under `models:`, "
        "or pass budget=.",
        code="invalid_request",
    )


async def _summarized(kernel: AsyncKernel, cutter: Cutter) -> Fitted:
    async def ask(prompt: Message, max_tokens: int | None) -> Reply:
        return await kernel.complete(prompt, model=cutter.request.model, max_tokens=max_tokens)

    return cutter.finish(await _meter(kernel.host).summaries.of(cutter, ask))


def _meter(host: Host) -> Meter:
    plugin = host.plugin(Tokens)
    return plugin.meter if plugin else Meter(host)


def _route(host: Host, model: str) -> Route:
    return _NO_ROUTE if model == _NO_MODEL else host.generation.route(model)


def _counter(
    meter: Meter, route: Route, model_id: str, tokenizer: str | None
) -> tuple[Counter, str | None]:
    named = tokenizer or named_tokenizer(route, model_id)
    return meter.load(named or tokenizer_of(route, model_id), model_id, strict=bool(named))
