"""One attempt on a Gemini route. If its thought signatures are refused, it goes without them."""

import re
from collections.abc import AsyncGenerator

from llmbay import Call, Event, LLMError
from llmbay_llm_http import Post, ask, without_state

from ._request import encode_request
from ._settings import method_path
from ._stream import ContentDecoder

_ABOUT_A_SIGNATURE = re.compile(r"(?i)thought[ _]?signature")


def stream_content(call: Call) -> AsyncGenerator[Event]:
    body = encode_request(call)

    def instead(refusal: LLMError) -> AsyncGenerator[Event] | None:
        amended = without_state(call) if _ABOUT_A_SIGNATURE.search(str(refusal)) else None
        return stream_content(amended) if amended else None

    def write(streams: bool) -> Post:
        path = method_path(call, "streamGenerateContent?alt=sse" if streams else "generateContent")
        return Post(path, body, ContentDecoder(), call.request.params.extra_headers, instead)

    return ask(call, write)
