"""Give a forked child its own threads, locks and connections."""

import os
import weakref
from typing import Protocol
lazy import ctypes


class ForkAware(Protocol):
    def after_fork(self) -> object:
        """Start afresh, and return whatever the parent still uses."""


_registered: weakref.WeakSet[ForkAware] = weakref.WeakSet()
reset_after_fork = _registered.add


def _in_child() -> None:
    if inherited := [item.after_fork() for item in list(_registered)]:
        # Leaked on purpose. Finalizers would shut down sockets that the parent still uses,
        # and a plain reference would not hold them off when the child's interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
