"""Present what servers offer as tools.

A tool knows its server by name alone, so it outlasts a restart, a change of settings and a fork.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from inspect import Parameter, Signature
from typing import Any, overload

from llmbay import AsyncKernel, Kernel, LLMError, PluginError, Tool, ToolError

from ._plugin import MCP
from ._servers import Servers
lazy from ._connection import Offer
lazy from ._results import Content

_log = logging.getLogger("llmbay")


@overload
def tools(
    kernel: Kernel, *servers: str, needs_approval: bool = False, hide: Iterable[str] = ()
) -> list[Tool]: ...
@overload
def tools(
    kernel: AsyncKernel, *servers: str, needs_approval: bool = False, hide: Iterable[str] = ()
) -> Coroutine[Any, Any, list[Tool]]: ...
def tools(
    kernel: Kernel | AsyncKernel,
    *servers: str,
    needs_approval: bool = False,
    hide: Iterable[str] = (),
) -> list[Tool] | Coroutine[Any, Any, list[Tool]]:
    """The tools that the named servers offer now. With an `AsyncKernel`, await it.

    `needs_approval` puts that mark on each tool that its server does not call read-only.
    Parameters named in `hide` are the caller's to supply, as a conversation's `values` do.
    """
    if not servers or not all(isinstance(server, str) for server in servers):
        raise LLMError('Name each server, as in tools(kernel, "a", "b").', code="invalid_request")
    hidden = set(hide)
    if isinstance(hide, str) or not all(map(str.isidentifier, hidden)):
        raise LLMError('hide= takes Python names, as in hide=["user_id"].', code="invalid_request")
    listing = _tools(kernel, list(dict.fromkeys(servers)), needs_approval, hidden)
    return kernel.run(listing) if isinstance(kernel, Kernel) else listing


async def _tools(
    kernel: Kernel | AsyncKernel, servers: list[str], needs_approval: bool, hide: set[str]
) -> list[Tool]:
    listings = await asyncio.gather(*map(_servers_of(kernel).offers, servers))
    uses = Counter(offer.name for offers in listings for offer in offers)
    found = []
    for server, offers in zip(servers, listings, strict=True):
        for offer in offers:
            name = f"{server}_{offer.name}" if uses[offer.name] > 1 else offer.name
            try:
                tool = Tool(name, offer.description, offer.parameters)
            except LLMError as error:
                _log.warning("A tool of the MCP server %r is left out. %s", server, error)
                continue
            if hidden := hide & tool.parameters.get("properties", {}).keys():
                tool = tool.hiding(hidden)
            tool.function = _caller(kernel, server, offer, hidden)
            tool.concurrent = offer.read_only
            tool.needs_approval = needs_approval and not offer.read_only
            found.append(tool)
    return found


def _caller(
    kernel: Kernel | AsyncKernel, server: str, offer: Offer, hidden: set[str]
) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Content:
        try:
            return await _servers_of(kernel).call(server, offer, arguments)
        except LLMError as error:  # its text is for the program, and may quote the server's stderr
            _log.warning("%s", error)
        raise ToolError(f"The MCP server {server!r} is not available. The call was not run.")

    # A conversation gives a foreign tool the values that its signature names, and no others.
    named = [Parameter(name, Parameter.KEYWORD_ONLY) for name in hidden]
    signature = Signature([*named, Parameter("_arguments", Parameter.VAR_KEYWORD)])
    vars(call).update(__signature__=signature, llmbay_foreign=True)
    return call


def _servers_of(kernel: Kernel | AsyncKernel) -> Servers:
    plugin = kernel.host.plugin(MCP)
    if plugin is None:
        raise PluginError("This kernel lacks the plugin mcp. Pass plugins=[llmbay_mcp.MCP].")
    plugin.servers.follow(kernel.host.generation)  # a forked child is told of no reload
    return plugin.servers
