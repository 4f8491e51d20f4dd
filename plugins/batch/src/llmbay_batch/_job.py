"""One run from file to file: check every row, find what is finished, and ask for the rest."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack, overload

from llmbay import AsyncKernel, Kernel, LLMError, Options, Request, on_callers_thread
from llmbay_tokens import cost

from ._errors import BatchError, NoModelError
from ._fields import Fields
from ._input import InputFile
from ._many import DEFAULT_CONCURRENCY, Prompt, Result, complete_many, reusable
from ._output import OutputFile
from ._prompts import OwnPrompts, Template
from ._records import copied, make_record, options_digest, row_digest
from ._rows import RowStore
from ._table import Quoting

_MOST_NAMED = 10  # bad rows, or fields that are not sent
_NOT_THE_ROWS_FAULT = {"auth", "quota", "missing_credential", "no_route", "connection"}
_WHOLE = ("stop", "tool_calls")  # for records read from a file, which have no `Reply.whole`
_GIVE_UP_AFTER = 50  # such failures with no other result between them


@dataclass
class Summary:
    """`rows`, `skipped` and `unfinished` are about the file; the rest is about this run."""

    rows: int = 0
    skipped: int = 0
    """Rows that an earlier run had answered."""
    answered: int = 0
    failed: int = 0
    unfinished: int = 0
    """Answers that were cut off, filtered or refused; see their `finish_reason`."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    """In US dollars, without the rows counted in `unpriced`."""
    unpriced: int = 0
    first_failure: str | None = None
    unsent_fields: list[str] = field(default_factory=list)
    """The first few fields that were only copied, so that a misspelt option shows."""


File = str | os.PathLike[str]
Progress = Callable[[Summary], object]


class _FileOptions(Options, total=False):
    template: str | None
    encoding: str | None
    quoting: Quoting | None
    sheet: str | None
    concurrency: int
    mix: bool
    progress: Progress | None


@overload
def complete_file(
    kernel: Kernel, source: File, destination: File, **options: Unpack[_FileOptions]
) -> Summary: ...
@overload
def complete_file(
    kernel: AsyncKernel, source: File, destination: File, **options: Unpack[_FileOptions]
) -> Coroutine[Any, Any, Summary]: ...
def complete_file(
    kernel: Kernel | AsyncKernel,
    source: File,
    destination: File,
    *,
    template: str | None = None,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    sheet: str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    mix: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Summary | Coroutine[Any, Any, Summary]:
    """Answer the rows of `source` that `destination` has no answer for.

    `encoding`, `quoting` and `sheet` say how to read `source`.

    `mix` accepts finished rows that were made with other options. `progress` is called before
    the first request and after each row.
    """
    if Path(source).resolve() == Path(destination).resolve():
        raise BatchError(f"{source} is both the input and the output. Choose another output.")
    rows = InputFile(Path(source), encoding, quoting, sheet)
    aio = kernel.aio if isinstance(kernel, Kernel) else kernel
    job = _Job(aio, rows, OutputFile(Path(destination)), template, options, progress)
    running = job.run(concurrency, mix)
    return kernel.run(running) if isinstance(kernel, Kernel) else running


class _Job:
    def __init__(
        self,
        kernel: AsyncKernel,
        source: InputFile,
        output: OutputFile,
        template: str | None,
        options: Options,
        progress: Progress | None,
    ) -> None:
        self._progress = progress
        self._kernel, self._source, self._output = kernel, source, output
        # Fixed here, so that a change of the default model does not switch it mid-file.
        model = options.get("model") or kernel.host.generation.model
        self._prompts = OwnPrompts(model) if template is None else Template(template)
        self._options, sample = reusable(kernel.host, options | {"model": model})
        if model:
            self._check_route(model)
        tools = [tool.identity[:3] for tool in sample.tools]
        schema = sample.output and sample.output.schema
        self._digest = options_digest(
            [model, options.get("system"), template, sample.params.shown(), tools, schema]
        )
        self._summary = Summary()

    async def run(self, concurrency: int, mix: bool) -> Summary:
        with self._output.locked(), RowStore() as store:
            await self._read_input(store)
            await self._read_finished(store, mix)
            # This sheds failures and a torn record, so that no row ever has two records.
            await self._output.replace(_paced(store.records()))
            await self._report()
            if self._summary.skipped < self._summary.rows:
                await self._answer(store, concurrency)
                await self._output.replace(_paced(store.records()))
        return self._summary

    async def _read_input(self, store: RowStore) -> None:
        summary, prompts = self._summary, self._prompts
        faults: list[str] = []
        async for line, row in _paced(self._source.rows(prompts)):
            try:
                fields = self._checked(row)
            except ValueError as error:
                faults.append(f"{self._source}, {self._source.place(line)}: {error}")
                if len(faults) == _MOST_NAMED:
                    break
                continue
            summary.rows += 1
            store.add(summary.rows, line, row_digest(fields), fields)
            self._output.add_columns(copied(fields))
            for name in prompts.unsent(fields):
                if name not in summary.unsent_fields:
                    summary.unsent_fields = [*summary.unsent_fields, name][:_MOST_NAMED]
        if faults or not summary.rows:
            found = "\n".join(faults) or f"{self._source} has no rows."
            raise BatchError(f"{found} Nothing was sent.")

    def _checked(self, row: Fields | str) -> Fields:
        if isinstance(row, str):
            raise ValueError(row)
        prompt = self._prompts.prompt(row)
        if not (prompt.options.get("model") or self._options["model"]):
            raise NoModelError("No model was named. Name one, or set `model` in the settings.")
        try:
            request = Request.build(
                self._kernel.host, prompt.messages, **self._options | prompt.options
            )
            self._check_route(request.model)
        except LLMError as error:
            raise ValueError(str(error)) from None
        return row

    def _check_route(self, model: str) -> None:
        """Raises unless the model, or one of those behind an alias, has a route."""
        generation = self._kernel.host.generation
        models = generation.behind(model) or (model,)
        if not any(behind.partition("/")[0] in generation.routes for behind in models[1:]):
            generation.route(models[0])

    async def _read_finished(self, store: RowStore, mix: bool) -> None:
        output = self._output.name
        async for line, record, fingerprint in _paced(self._output.read()):
            if record.get("error_code"):
                continue
            number = store.claim(fingerprint["row"], record.get("row"))
            if number is None:
                raise BatchError(
                    f"{output}, line {line} answers row {record.get('row')} of an earlier input, "
                    f"and in {self._source} that row has changed or is gone. Nothing was sent. "
                    "Restore the row, delete that record, or choose another output."
                )
            if fingerprint["options"] != self._digest and not mix:
                raise BatchError(
                    f"{output}, line {line} was answered with another model, template or options. "
                    "Nothing was sent. Choose another output or, to keep the finished rows and "
                    "answer the rest this way, pass --mix (mix=True)."
                )
            self._keep(store, record | {"row": number})
            self._summary.skipped += 1

    async def _answer(self, store: RowStore, concurrency: int) -> None:
        in_flight: dict[int, tuple[int, int, Fields]] = {}

        async def prompts() -> AsyncIterator[Prompt]:
            for index, row in enumerate(store.unanswered()):
                if hopeless >= _GIVE_UP_AFTER:
                    raise BatchError(
                        f"Stopped after {_GIVE_UP_AFTER} failures in a row. Remove the cause and "
                        f"run the batch again. The last was: {cause}"
                    )
                in_flight[index] = row
                yield self._prompts.prompt(row[2])

        hopeless, cause = 0, None
        results = complete_many(
            self._kernel, prompts(), concurrency=concurrency, ordered=False, **self._options
        )
        with self._output.appending() as append:
            async with aclosing(results):
                async for result in results:
                    number, line, fields = in_flight.pop(result.index)
                    price = self._count(result, line)
                    record = make_record(number, fields, result, price, self._digest)
                    append(record)
                    self._keep(store, record)
                    await self._report()
                    cause = result.error
                    hopeless = hopeless + 1 if cause and cause.code in _NOT_THE_ROWS_FAULT else 0

    async def _report(self) -> None:
        if self._progress:
            await on_callers_thread(self._progress, self._summary)

    def _keep(self, store: RowStore, record: Fields) -> None:
        store.keep(record)
        if not record.get("error_code") and record.get("finish_reason") not in _WHOLE:
            self._summary.unfinished += 1

    def _count(self, result: Result, line: int) -> float | None:
        """Add the result to the summary, and return its cost."""
        summary = self._summary
        if result.error:
            summary.failed += 1
            failure = f"{self._source.place(line)}: {result.error}"
            summary.first_failure = summary.first_failure or failure
        else:
            summary.answered += 1
        if result.error and not result.error.spent:
            return None
        for usage in filter(None, (attempt.usage for attempt in result.outcome.spent)):
            summary.input_tokens += usage.input_tokens
            summary.output_tokens += usage.output_tokens
        price = cost(self._kernel, result.outcome)
        summary.cost += price or 0
        summary.unpriced += price is None
        return price


async def _paced[T](items: Iterable[T]) -> AsyncIterator[T]:
    """Lets the caller's other tasks run during a pass over a long file."""
    for count, item in enumerate(items):
        if count % 100 == 0:
            await asyncio.sleep(0)
        yield item
