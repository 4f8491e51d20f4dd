"""Turn what callers pass in `tools=` into tools.

Describing a tool is slow, so a kernel remembers descriptions. It never remembers a function, which
may hold one user's data: each caller gets a tool of their own, around the function that they gave.
"""

import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from .._core.errors import LLMError
from .._core.host import Host
from .dicts import from_dict
from .remembered import Remembered
from .tool import Tool

ToolLike = Tool | Callable[..., Any] | Mapping[str, Any]
"""What `tools=` takes: a `Tool`, a typed function, or any vendor's dict."""


def to_tools(given: Iterable[ToolLike], host: Host | None = None) -> tuple[Tool, ...]:
    """Convert typed functions and vendors' dicts, with the memory of `host` if there is one."""
    if isinstance(given, (str, Mapping)) or not isinstance(given, Iterable):
        raise LLMError("tools= takes a list. Write tools=[...].", code="invalid_request")
    known = host.per_kernel(_Descriptions) if host else _Descriptions()
    tools = tuple([item if isinstance(item, Tool) else known.tool(item) for item in given])
    if len({tool.name for tool in tools}) < len(tools):
        names = [tool.name for tool in tools]
        twice = next(name for name in names if names.count(name) > 1)
        raise LLMError(f"Two tools are named {twice!r}. Rename one.", code="invalid_request")
    return tools


class _Descriptions:
    def __init__(self) -> None:
        self._of_dict = Remembered(from_dict)
        self._of_function: dict[tuple[int, bool], tuple[Tool, object]] = {}

    def tool(self, item: Any) -> Tool:
        if not callable(item):
            if isinstance(item, pydantic.BaseModel):  # as the SDKs of vendors and of MCP have them
                item = item.model_dump(mode="json", by_alias=True, exclude_none=True)
            return self._of_dict(item).copy_for(None)
        # By identity, because two users' callables may compare equal.
        owner = item.__func__ if inspect.ismethod(item) else item
        key, known = (id(owner), owner is item), self._of_function
        if key in known:
            return known[key][0].copy_for(item)
        tool = Tool.from_function(item)
        with contextlib.suppress(TypeError):  # it cannot be referred to weakly
            known[key] = tool.copy_for(None), weakref.ref(owner, lambda _: known.pop(key, None))
        return tool
