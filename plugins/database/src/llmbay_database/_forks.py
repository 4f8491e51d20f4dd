"""Tell open connections of a fork, so that a child inherits no lock and no SQLite state."""

import os
import threading
import weakref


class ForkAware:
    def __init__(self) -> None:
        with _registering:
            _registered.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        pass


_registered: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_registering = threading.RLock()
_told: list[ForkAware] = []


def _before() -> None:
    _registering.acquire()
    for each in list(_registered):
        each.before_fork()
        _told.append(each)


def _after(in_child: bool) -> None:
    while _told:
        _told.pop().after_fork(in_child)
    _registering.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
