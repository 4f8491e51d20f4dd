"""Chat as the gateway needs it: on the client's own protocol, the vendor judges the request."""

from llmbay import (
    CHAT,
    Assembler,
    BaseRequest,
    Operation,
    Params,
    Reply,
    Request,
    Result,
    Verbatim,
    paired,
)
from llmbay_llm_http import Forwarded

_NO_PARAMS = Params.model_construct()


def _prepared(request: Request) -> BaseRequest:
    if Forwarded.onto_own_protocol(request):  # The vendor may hold the start of such a history.
        return _as_the_client_wrote(request)
    forwarded: Forwarded = request.context[Forwarded]
    return CHAT.prepare(forwarded.cross(request.replace(messages=paired(request.messages))))


def _as_the_client_wrote(request: Request) -> Request:
    """The request with the defaults that the settings give, and none of the library's own."""
    settings = request.route.settings
    params = request.params
    for layer in (settings.models.get(request.model_id), settings):
        if layer and layer.given():
            params = params.over(layer.over(_NO_PARAMS))
    return request.replace(params=params, context=request.context | {Verbatim: Verbatim()})


class _Noting(Assembler):
    """Assembles as chat does, and notes the result."""

    __slots__ = ("_forwarded", "_inner", "add", "spent")

    def __init__(self, request: Request) -> None:
        inner = self._inner = CHAT.assembler(request)
        self.request = request
        self._forwarded: Forwarded = request.context[Forwarded]
        self.add, self.spent = inner.add, inner.spent  # type: ignore[method-assign]

    def result(self) -> Result:
        reply = self._inner.result()
        assert isinstance(reply, Reply)
        self._forwarded.replies.append(reply)
        for tape in self._forwarded.tapes:
            if tape.request is self.request:
                tape.reply = reply
        return reply


FORWARDED_CHAT = Operation(CHAT.name, CHAT.hook, _prepared, _Noting)
