"""A plugin as the kernel holds it."""

import signal
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from .errors import PluginError
from .operations import Operation
from .settings import Section


class Hook(msgspec.Struct, frozen=True, eq=False):
    """One plugin's implementation of one hook.

    The kernel calls these itself, because pluggy would take any coroutine or generator for
    an answer, and would let one observer's exception silence the rest.
    """

    plugin: str
    function: Callable[..., Any]
    argument_names: tuple[str, ...] = ()
    rank: int = 0
    """Negative for `tryfirst`, and positive for `trylast`."""
    optional: bool = False

    def __call__(self, **arguments: Any) -> Any:
        return self.function(*[arguments[name] for name in self.argument_names])


class Plugin(msgspec.Struct, frozen=True, eq=False):
    name: str
    instance: object
    hooks: Mapping[str, Hook]
    section: Section | None = None
    operations: tuple[Operation, ...] = ()

    @property
    def is_middleware(self) -> bool:
        return "llmbay_middleware" in self.hooks

    def ask(self, hook: str, **arguments: Any) -> Any:
        return self.hooks[hook](**arguments) if hook in self.hooks else None


def plugin_failure(error: Exception) -> str:
    """Describe it, but raise again what a signal handler raised, such as a task's time limit."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
    return f"{type(error).__name__}: {error}"


def fail_closed(name: str, failure: str, *, is_middleware: bool, is_source: bool = False) -> None:
    """Middleware may be a guard, and without a source's settings a key may go to a default URL."""
    if is_middleware or is_source:
        needed = "without its settings" if is_source else "past its middleware"
        raise PluginError(
            f"Plugin {name!r} failed, and calls must not go {needed}: {failure}. "
            "Mend it, uninstall it or, in a program, name it in `Kernel(disable=)`."
        )
