"""Keep what careless servers and small models send from passing as a good answer.

All of it is laid over the plain assembler, so that one request can do without. Once the start of
the answer has been seen, none of it runs for a delta.
"""

from ..._core.errors import LLMError
from ..assembler import ReplyAssembler
from ..reply import Reply
from ..request import Request
from ..think_tags import ThinkTags
from .cut_prompts import refuse_cut_prompt
from .leaked_calls import refuse_leaked_call
from .tool_choice import held_to_tool_choice


class Verbatim:
    """In a call's `context`, it asks for the answer as the server gave it, with no tidying."""


def assembler_for(request: Request) -> ReplyAssembler:
    if Verbatim in request.context:
        return ReplyAssembler(request)
    return _TidyingAssembler(request, ThinkTags())


class _TidyingAssembler(ReplyAssembler):
    __slots__ = ()

    def result(self) -> Reply:
        try:
            reply = super().result()
        except LLMError as error:
            # If one of these faults is why the output does not fit, a repair would only hide it.
            if error.reply:
                self._tidied(error.reply)
            raise
        return self._tidied(reply)

    def _tidied(self, reply: Reply) -> Reply:
        try:
            refuse_cut_prompt(self.request, reply)
            refuse_leaked_call(self.request, reply)
            return held_to_tool_choice(self.request, reply)
        except LLMError as error:
            error.request_id = reply.request_id
            raise
