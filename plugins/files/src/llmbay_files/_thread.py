"""Start a real thread, even where gevent has turned threads into greenlets."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], T], name: str) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    start = _thread.start_new_thread
    if monkey := sys.modules.get("gevent.monkey"):
        start = monkey.get_original("_thread", "start_new_thread")
    start(run, ())
    return outcome
