"""llmbay: the layer between a program and its language models. These are its public names."""

from ._blocking.iterator import BlockingIterator
from ._blocking.jobs import on_callers_thread
from ._blocking.threads import start_thread
from ._chat.blocks import Block, Citation, Document, Image, Opaque, Reasoning, Text, ToolResult
from ._chat.convert import Input, to_messages, to_openai
from ._chat.events import BlockEnd, Finish, PromptCounted, ReasoningDelta, TextDelta, ToolCallDelta
from ._chat.forms.export import essential_fields, openai_part
from ._chat.forms.fields import extra_fields
from ._chat.history import paired
from ._chat.messages import Message, dump_messages, load_messages
from ._chat.needs import lacking
from ._chat.operation import CHAT
from ._chat.reply import FinishReason, Reply, TokenLogprob
from ._chat.request import Options, Request
from ._chat.tidying import Verbatim
from ._client import AsyncKernel, Kernel
from ._core.call import Call, Endpoint, EndpointChoice
from ._core.credentials import Credential, Secret
from ._core.endpoints import origin_of
from ._core.errors import ErrorCode, LLMError, PluginError, RouteMoved, SettingsError
from ._core.facts import ModelFacts
from ._core.generation import Generation
from ._core.hooks import hookimpl
from ._core.host import Host, default_home
from ._core.middleware import Middleware, Next
from ._core.operations import Assembler, BaseRequest, Operation
from ._core.params import Params, deep_merge
from ._core.relay import Relay
from ._core.results import Delta, Done, Event, FailedAttempt, Record, Restart, Result, Spent, Usage
from ._core.route_settings import RouteSettings
from ._core.routes import Route
from ._core.settings import ANSWER_NEUTRAL, FieldError, Section, Settings, field_key
from ._core.sources import SettingsSource
from ._core.status import Status
from ._core.tries import Tries
from ._embed.request import EmbedOptions, EmbedRequest
from ._embed.result import Embeddings
from ._streams import AsyncStream, Stream
from ._tools.calls import Problem, ProviderState, ToolCall, valid_unicode
from ._tools.convert import ToolLike, to_tools
from ._tools.names import sent_name
from ._tools.output import Output
from ._tools.references import map_subschemas, resolve_ref
from ._tools.tool import Tool, ToolError, VendorTool
lazy from ._listing import ModelInfo

__all__ = [
    "ANSWER_NEUTRAL",
    "CHAT",
    "Assembler",
    "AsyncKernel",
    "AsyncStream",
    "BaseRequest",
    "Block",
    "BlockEnd",
    "BlockingIterator",
    "Call",
    "Citation",
    "Credential",
    "Delta",
    "Document",
    "Done",
    "EmbedOptions",
    "EmbedRequest",
    "Embeddings",
    "Endpoint",
    "EndpointChoice",
    "ErrorCode",
    "Event",
    "FailedAttempt",
    "FieldError",
    "Finish",
    "FinishReason",
    "Generation",
    "Host",
    "Image",
    "Input",
    "Kernel",
    "LLMError",
    "Message",
    "Middleware",
    "ModelFacts",
    "ModelInfo",
    "Next",
    "Opaque",
    "Operation",
    "Options",
    "Output",
    "Params",
    "PluginError",
    "Problem",
    "PromptCounted",
    "ProviderState",
    "Reasoning",
    "ReasoningDelta",
    "Record",
    "Relay",
    "Reply",
    "Request",
    "Restart",
    "Result",
    "Route",
    "RouteMoved",
    "RouteSettings",
    "Secret",
    "Section",
    "Settings",
    "SettingsError",
    "SettingsSource",
    "Spent",
    "Status",
    "Stream",
    "Text",
    "TextDelta",
    "TokenLogprob",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolError",
    "ToolLike",
    "ToolResult",
    "Tries",
    "Usage",
    "VendorTool",
    "Verbatim",
    "deep_merge",
    "default_home",
    "dump_messages",
    "essential_fields",
    "extra_fields",
    "field_key",
    "hookimpl",
    "lacking",
    "load_messages",
    "map_subschemas",
    "on_callers_thread",
    "openai_part",
    "origin_of",
    "paired",
    "resolve_ref",
    "sent_name",
    "start_thread",
    "to_messages",
    "to_openai",
    "to_tools",
    "valid_unicode",
]
