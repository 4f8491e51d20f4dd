"""The `llmbay` command, and what plugins use to add commands to it.

Importing this package does not import the kernel, so that `llmbay --help` is instant.
"""

from ._main import main
from ._plugins import Hooks, hookimpl
from ._terminal import echo_json, printable

__all__ = ["Hooks", "echo_json", "hookimpl", "main", "printable"]
