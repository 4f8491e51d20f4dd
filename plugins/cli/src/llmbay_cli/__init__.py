"""The `llmbay` command, and what plugins use to add commands to it.

Importing this package does not import the kernel, so that `llmbay --help` is instant.
"""

from ._main import main
from ._plugins import Hooks, hookimpl
from ._question import json_schema, read_attachment
from ._routes import choose_model, endpoint_key_states
from ._terminal import echo_json, echo_table, json_option, printable

__all__ = [
    "Hooks",
    "choose_model",
    "echo_json",
    "echo_table",
    "endpoint_key_states",
    "hookimpl",
    "json_option",
    "json_schema",
    "main",
    "printable",
    "read_attachment",
]
