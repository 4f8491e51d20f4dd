"""A request for embeddings, and how it is made from the caller's arguments."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Self, TypedDict, Unpack

from .._core.credentials import Secret
from .._core.errors import LLMError
from .._core.host import Host
from .._core.operations import BaseRequest
from .._core.options import take_own_endpoint, to_context, to_deadline, to_params, to_tenant
from .._core.params import NO_PARAMS, Params
from .._tools.calls import valid_unicode


class EmbedOptions(TypedDict, total=False):
    """The keyword arguments of `embed`. Those that `Options` has too mean the same."""

    model: str
    """Required, since the `model` setting names a chat model."""
    dimensions: int | None
    """Asks for shorter vectors, from a model that offers them."""
    context: Iterable[object]
    timeout: float | None
    tenant: str | None
    api_key: str | Secret | None
    base_url: str | None
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None


class EmbedRequest(BaseRequest, frozen=True):
    """A request for embeddings, as middleware and backends get it."""

    texts: tuple[str, ...]
    """Middleware and backends get no more of them than the model takes at once."""
    dimensions: int | None = None
    params: Params = NO_PARAMS
    """Only `extra_body` and `extra_headers` apply. The attempt stage has the defaults filled in."""

    @classmethod
    def build(
        cls, host: Host, texts: str | Iterable[str], /, **options: Unpack[EmbedOptions]
    ) -> Self:
        """Convert and check a caller's arguments."""
        if unknown := options.keys() - EmbedOptions.__optional_keys__:
            raise LLMError(
                f"embed takes no {min(unknown)}= (a provider's own parameters go in extra_body).",
                code="invalid_request",
            )
        named = options.pop("model", None)
        if not named or not isinstance(named, str):
            raise LLMError(
                'No embedding model was named. Pass model="route/model-id"; the `model` setting '
                "is for chat.",
                code="no_route",
            )
        dimensions = options.pop("dimensions", None)
        if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
            raise LLMError("dimensions= takes a whole number above 0, or None.", "invalid_request")
        deadline = to_deadline(options.pop("timeout", None))
        tenant = to_tenant(options.pop("tenant", None))
        context = to_context(options.pop("context", ()))
        # A task's other models are never tried, because their vectors would not compare.
        model = host.generation.behind(named)[0]
        own = take_own_endpoint(options, host, model, named)
        params = to_params(options)
        return cls(
            _to_texts(texts),
            dimensions,
            params,
            model=model,
            context=context,
            deadline=deadline,
            tenant=tenant,
            own=own,
        )

    def input_texts(self) -> tuple[str, ...]:
        return self.texts


def _to_texts(given: object) -> tuple[str, ...]:
    given = [given] if isinstance(given, str) else given
    # Iterating over a table would give the names of its columns.
    is_table = getattr(given, "ndim", 1) != 1
    if is_table or isinstance(given, (bytes, Mapping, Set)) or not isinstance(given, Iterable):
        raise LLMError(
            f"embed takes a string, or strings in an order, and not a {type(given).__name__}. "
            "Pass a list.",
            code="invalid_request",
        )
    texts = []
    for position, text in enumerate(given):
        if not isinstance(text, str) or not text:
            fault = "empty" if isinstance(text, str) else f"of type {type(text).__name__}"
            raise LLMError(
                f"texts[{position}] is {fault}. Nothing was sent. Leave it out, or give its text.",
                code="invalid_request",
            )
        texts.append(valid_unicode(str.__str__(text)))  # JSON encoders refuse subclasses of str
    return tuple(texts)
