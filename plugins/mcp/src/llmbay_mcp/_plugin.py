"""The hooks. Nothing is started, and `mcp` is not imported, until somebody asks for tools."""

import contextlib
from collections.abc import Iterator

from llmbay import Host, Record, Section, hookimpl

from ._servers import Servers
from ._settings import MCPSettings


class MCP:
    """The plugin that starts and stops a kernel's MCP servers."""

    name = "mcp"
    servers: Servers

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("mcp", MCPSettings)

    @hookimpl
    @contextlib.contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        self._host = host
        self.servers = Servers(host.home)
        with contextlib.closing(self.servers):
            yield

    @hookimpl
    def llmbay_record(self, record: Record) -> None:
        if record.kind == "reload":
            self.servers.follow(self._host.generation)
