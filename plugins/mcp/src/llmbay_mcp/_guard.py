"""Run a server, and see that nothing it starts outlives it or the program.

    python _guard.py PROGRAM_PID COMMAND [ARGUMENT...]

This is a process of its own because a program that is killed cleans nothing up. It leads the
server's process group, and takes no part in what is said over stdin and stdout. It imports only
the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
lazy import ctypes

_GLANCE, _GRACE = 0.2, 1.0  # seconds
_PR_SET_CHILD_SUBREAPER = 36


def main(program: int, command: list[str]) -> None:
    if sys.platform == "linux":
        # Descendants that leave the group, as browsers do, become ours when their parents go.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    told_to_stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: told_to_stop.append(number))
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        remedy = " Put its arguments under args." if " " in command[0] else ""
        sys.exit(f"The command cannot be run: {error.strerror}.{remedy}")
    # Each side must see the pipes close when the other goes.
    os.close(0)
    os.close(1)
    exited = threading.Event()
    reaper = threading.Thread(target=reap, args=(server.pid, exited), daemon=True)
    reaper.start()
    # A pipe would not tell of the program's end, since a forked child may hold it open.
    while os.getppid() == program and not told_to_stop and not exited.wait(_GLANCE):
        pass
    stop_all(reaper)


def reap(server: int, exited: threading.Event) -> None:
    """Return once no child is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            child, status = os.wait()
            if child == server:
                with contextlib.suppress(OSError):  # nobody may be left to read it
                    os.write(2, f"[exit status {os.waitstatus_to_exitcode(status)}]\n".encode())
                exited.set()


def stop_all(reaper: threading.Thread) -> None:
    os.killpg(os.getpid(), signal.SIGTERM)
    signal_strays(signal.SIGTERM)
    reaper.join(_GRACE)
    deadline = time.monotonic() + _GRACE / 2
    while reaper.is_alive() and time.monotonic() < deadline:
        signal_strays(signal.SIGKILL)  # which makes their own children ours
        reaper.join(0.01)
    os.killpg(os.getpid(), signal.SIGKILL)


def signal_strays(number: int) -> None:
    """Signal our children that the group's signal has not reached or has not ended."""
    for process in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, ValueError):  # it has gone meanwhile
            with open(f"/proc/{process}/stat", "rb") as stat:
                parent, group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid() and (group != parent or number == signal.SIGKILL):
                os.kill(int(process), number)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
