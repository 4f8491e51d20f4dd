"""What HTTP providers share. A provider encodes a body and decodes events; this does the rest."""

from ._chat_request import ChatDialect, stream_chat
from ._clouds import CloudModels, on_cloud, vertex_path
from ._decoder import NOT_THE_PROTOCOL, Decoder, parse, provider_state
from ._encoding import (
    call_id,
    encoded,
    is_plain_text,
    json_body,
    object_arguments,
    own_state,
    ready_to_send,
    result_text,
    split_system,
    without_state,
)
from ._extras import citations_from, cited_in, logprobs_from, other_fields
from ._failures import VendorError
from ._forwarded import Forwarded, Tape
from ._pieces import Body
from ._schemas import (
    OPENAI_RULES,
    StrictRules,
    function_fields,
    may_constrain,
    schema_format,
    strict_schema,
    tool_extras,
    tool_schema,
)
from ._settings import (
    HeaderNames,
    HttpRouteSettings,
    Timeouts,
    Tls,
    own_route,
    split_endpoint,
    with_urls,
)
from ._streaming import Post, ask, stream
from ._tool_schemas import object_schema
from ._usage import usage_from
from ._workarounds import adopt, is_adopted
lazy from ._embedding import post_embed
lazy from ._forwarding import Taping, Writers, forwarded_body
lazy from ._listing import list_models

__all__ = [
    "NOT_THE_PROTOCOL",
    "OPENAI_RULES",
    "Body",
    "ChatDialect",
    "CloudModels",
    "Decoder",
    "Forwarded",
    "HeaderNames",
    "HttpRouteSettings",
    "Post",
    "StrictRules",
    "Tape",
    "Taping",
    "Timeouts",
    "Tls",
    "VendorError",
    "Writers",
    "adopt",
    "ask",
    "call_id",
    "citations_from",
    "cited_in",
    "encoded",
    "forwarded_body",
    "function_fields",
    "is_adopted",
    "is_plain_text",
    "json_body",
    "list_models",
    "logprobs_from",
    "may_constrain",
    "object_arguments",
    "object_schema",
    "on_cloud",
    "other_fields",
    "own_route",
    "own_state",
    "parse",
    "post_embed",
    "provider_state",
    "ready_to_send",
    "result_text",
    "schema_format",
    "split_endpoint",
    "split_system",
    "stream",
    "stream_chat",
    "strict_schema",
    "tool_extras",
    "tool_schema",
    "usage_from",
    "vertex_path",
    "with_urls",
    "without_state",
]
