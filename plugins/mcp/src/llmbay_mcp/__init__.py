"""The tools of Model Context Protocol servers, for conversations."""

from ._plugin import MCP
from ._tools import tools

__all__ = ["MCP", "tools"]
