"""llmbay: the layer between a program and its language models. These are its public names."""

from ._imports import importing

with importing():
    from ._blocking import BlockingIterator
    from ._blocks import (
        Block,
        Document,
        Image,
        Opaque,
        Problem,
        ProviderState,
        Reasoning,
        Text,
        ToolCall,
        ToolResult,
        valid_unicode,
    )
    from ._convert import Input, to_messages
    from ._credentials import Secret
    from ._errors import ErrorCode, LLMError, PluginError, RouteMoved, SettingsError
    from ._events import (
        BlockEnd,
        Delta,
        Done,
        Event,
        Finish,
        ReasoningDelta,
        Restart,
        TextDelta,
        ToolCallDelta,
    )
    from ._generation import Generation
    from ._handles import AdapterHandle, PluginHandle
    from ._history import paired
    from ._hookspecs import Hooks, hookimpl
    from ._host import Host, default_home
    from ._kernel import AsyncKernel, Kernel
    from ._messages import Message, dump_messages, load_messages
    from ._middleware import Middleware, Next
    from ._needs import lacking
    from ._output import Output
    from ._params import Params, laid_over
    from ._relay import Relay
    from ._reply import FailedAttempt, FinishReason, Record, Reply, Spent, Usage
    from ._request import Call, Endpoint, Options, Request
    from ._routes import ModelFacts, Route, RouteSettings, origin_of
    from ._schema import resolve_ref
    from ._settings import FieldError, Section, Settings, Source, field_key
    from ._status import ModelInfo, Status
    from ._stream import AsyncStream, Stream
    from ._tools import Tool, ToolLike, to_tools

__all__ = [
    "AdapterHandle",
    "AsyncKernel",
    "AsyncStream",
    "Block",
    "BlockEnd",
    "BlockingIterator",
    "Call",
    "Delta",
    "Document",
    "Done",
    "Endpoint",
    "ErrorCode",
    "Event",
    "FailedAttempt",
    "FieldError",
    "Finish",
    "FinishReason",
    "Generation",
    "Hooks",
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
    "Options",
    "Output",
    "Params",
    "PluginError",
    "PluginHandle",
    "Problem",
    "ProviderState",
    "Reasoning",
    "ReasoningDelta",
    "Record",
    "Relay",
    "Reply",
    "Request",
    "Restart",
    "Route",
    "RouteMoved",
    "RouteSettings",
    "Secret",
    "Section",
    "Settings",
    "SettingsError",
    "Source",
    "Spent",
    "Status",
    "Stream",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolLike",
    "ToolResult",
    "Usage",
    "default_home",
    "dump_messages",
    "field_key",
    "hookimpl",
    "importing",
    "lacking",
    "laid_over",
    "load_messages",
    "origin_of",
    "paired",
    "resolve_ref",
    "to_messages",
    "to_tools",
    "valid_unicode",
]
