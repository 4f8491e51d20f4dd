"""Map a kernel over prompts, with a bound on the calls in flight and on the results held."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack, overload

from llmbay import (
    AsyncKernel,
    BlockingIterator,
    Host,
    Input,
    Kernel,
    LLMError,
    Options,
    Reply,
    Request,
    on_callers_thread,
)

DEFAULT_CONCURRENCY = 8
_LEAD = 32  # results for each slot that may wait behind a slow one, when order is kept


class Prompt:
    """Input with options of its own, which override those of the batch."""

    def __init__(self, messages: Input, **options: Unpack[Options]) -> None:
        self.messages, self.options = messages, options


@dataclass(frozen=True, slots=True)
class Result:
    """Exactly one of `reply` and `error` is set."""

    index: int
    """The prompt's place in the input, from 0."""
    prompt: Input | Prompt
    reply: Reply | None = None
    error: LLMError | None = None

    @property
    def outcome(self) -> Reply | LLMError:
        """Whichever is set. Its `spent` lists the attempts that were billed."""
        outcome = self.reply or self.error
        assert outcome
        return outcome


Prompts = Iterable[Input | Prompt] | AsyncIterable[Input | Prompt]


@overload
def complete_many(
    kernel: Kernel,
    prompts: Prompts,
    *,
    concurrency: int = ...,
    ordered: bool = ...,
    **options: Unpack[Options],
) -> BlockingIterator[Result]: ...
@overload
def complete_many(
    kernel: AsyncKernel,
    prompts: Prompts,
    *,
    concurrency: int = ...,
    ordered: bool = ...,
    **options: Unpack[Options],
) -> AsyncGenerator[Result]: ...
def complete_many(
    kernel: Kernel | AsyncKernel,
    prompts: Prompts,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    ordered: bool = True,
    **options: Unpack[Options],
) -> BlockingIterator[Result] | AsyncGenerator[Result]:
    """One `Result` for each prompt: in input order or, unless `ordered`, as they finish.

    Prompts are read as they are needed. Closing the iterator cancels the calls in flight.
    """
    if isinstance(prompts, (str, bytes, Mapping)):
        raise TypeError("This is one prompt. Pass a list of them, or call kernel.complete.")
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
    options = reusable(kernel.host, options)[0]
    if isinstance(kernel, Kernel):
        # Waiting for the caller's thread after every result would add half to its cost.
        handed_over = itertools.count(1)
        results = _results(kernel.aio, prompts, concurrency, ordered, options)
        return kernel.iterate(results, lambda _: next(handed_over) % concurrency != 0)
    return _results(kernel, prompts, concurrency, ordered, options)


def reusable(host: Host, options: Options) -> tuple[Options, Request]:
    """The options, checked and converted once for all calls, and a sample request with them."""
    options = options | {"context": tuple(options.get("context", ()))}
    sample = Request.build(host, "sample", **options | {"model": "any/model"})
    return options | {"tools": sample.tools, "output": sample.output}, sample


async def _results(
    kernel: AsyncKernel, prompts: Prompts, concurrency: int, ordered: bool, options: Options
) -> AsyncGenerator[Result]:
    slots = asyncio.Semaphore(concurrency)
    unread = asyncio.Semaphore(concurrency * _LEAD if ordered else concurrency)
    calls: set[asyncio.Task[Result]] = set()
    next_out: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()

    async def start_calls() -> None:
        index = 0
        async for prompt in prompts if isinstance(prompts, AsyncIterable) else _each(prompts):
            await unread.acquire()
            await slots.acquire()
            call = asyncio.create_task(_complete(kernel, index, prompt, options))
            calls.add(call)
            call.add_done_callback(lambda _: slots.release())
            if ordered:
                next_out.put_nowait(call)
            else:
                call.add_done_callback(next_out.put_nowait)
            index += 1

    starter = asyncio.create_task(start_calls())
    starter.add_done_callback(lambda _: next_out.put_nowait(None))
    try:
        while calls or not starter.done():
            if call := await next_out.get():
                yield await call
                calls.remove(call)
                unread.release()
        starter.result()  # if the input raised, what had been paid for was handed over first
    finally:
        for task in (starter, *calls):
            task.cancel()
        await asyncio.gather(starter, *calls, return_exceptions=True)


async def _each(prompts: Iterable[Input | Prompt]) -> AsyncGenerator[Input | Prompt]:
    """Any iterable but a list may block, or belong to its thread as a database cursor does."""
    if isinstance(prompts, (list, tuple)):
        for prompt in prompts:
            yield prompt
        return
    rest = await on_callers_thread(iter, prompts)
    while taken := await on_callers_thread(lambda: list(itertools.islice(rest, 1))):
        yield taken[0]


async def _complete(
    kernel: AsyncKernel, index: int, prompt: Input | Prompt, options: Options
) -> Result:
    own = prompt if isinstance(prompt, Prompt) else Prompt(prompt)
    try:
        return Result(index, prompt, await kernel.complete(own.messages, **options | own.options))
    except LLMError as error:
        return Result(index, prompt, error=error)
