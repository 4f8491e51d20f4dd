"""Offer the `local` routes, and refuse an unsupported request before any model is loaded."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing

from llmbay import (
    Call,
    Document,
    Embeddings,
    Event,
    Image,
    LLMError,
    ModelFacts,
    Opaque,
    Route,
    Section,
    hookimpl,
)

from ._settings import LocalSettings
from ._worker import Worker

_DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
_DEFAULT_WINDOW = 32_768
_MAX_TOKENS = 2048  # a small model that starts to repeat itself would go on for an hour
_EXTRA_BODY = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")


class Local:
    """The backend of the `local` routes."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("local", LocalSettings)

    @hookimpl
    def llmbay_routes(self, settings: LocalSettings) -> list[Route]:
        known = {_DEFAULT_MODEL: ModelFacts.model_construct(context_window=_DEFAULT_WINDOW)}
        every_model = ModelFacts.model_construct(
            tools=False,
            images=False,
            documents=False,
            json_schema=False,
            efforts=("none",),
            refuses=(
                "prefill",
                "logprobs",
                "frequency_penalty",
                "presence_penalty",
                "speaker_names",
            ),
            max_tokens=_MAX_TOKENS,
        )
        further = [
            Route(name, own, known, every_model, loads_models=True)
            for name, own in settings.routes.items()
        ]
        return [
            Route(
                "local",
                settings,
                known,
                every_model,
                suggested_model=_DEFAULT_MODEL,
                loads_models=True,
            ),
            *further,
        ]

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncIterator[Event | Embeddings]:
        _refuse([*_unsupported_extras(call, _EXTRA_BODY), *_unsupported_parts(call)])
        return self._worker.stream(call)

    @hookimpl
    def llmbay_embed(self, call: Call) -> AsyncIterator[Event | Embeddings]:
        # What a route sets for its chat models must not stand in the way of its embeddings.
        _refuse([*_unsupported_extras(call, ("prompt_name",), ignored=_EXTRA_BODY)])
        return self._worker.stream(call)

    @hookimpl
    def llmbay_lifespan(self) -> closing[Worker]:
        self._worker = Worker()
        return closing(self._worker)


def _refuse(unsupported: list[str]) -> None:
    if unsupported:
        raise LLMError(
            f"A local model does not take: {'; '.join(unsupported)}. Nothing was downloaded. "
            "Change the request, or run the model behind a server such as llama.cpp.",
            code="unsupported",
        )


def _unsupported_extras(
    call: Call, taken: Sequence[str], ignored: Sequence[str] = ()
) -> Iterator[str]:
    params = call.request.params
    for name in sorted(params.extra_body.keys() - {*taken, *ignored}):
        yield f"{name} in extra_body (it takes: {', '.join(taken)})"
    if params.extra_headers:
        yield "extra_headers"


def _unsupported_parts(call: Call) -> Iterator[str]:
    """Name what no local model supports, even if `models:` in the settings says that it does."""
    request = call.request
    if request.tools or any(message.role == "tool" for message in request.messages):
        yield "tools"
    blocks = [block for message in request.messages for block in message.blocks]
    if any(isinstance(block, (Image, Document)) for block in blocks):
        yield "images or documents"
    if any(isinstance(block, Opaque) and block.essential for block in blocks):
        yield "a vendor's own blocks"
    if request.output and call.facts.json_schema:
        yield "`schema: true`"
