"""Read a file only when it is whole, and replace it so that it always is."""

import contextlib
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

lazy import filelock

from llmbay import SettingsError

if sys.platform == "linux":
    import fcntl

LARGEST = 4 << 20  # bytes
PATIENCE = 1.0  # seconds for which a reader waits for a writer to close the file
_LOCK_PATIENCE = 60
_NETWORK_FILE_SYSTEMS = {"nfs", "nfs4", "cifs", "smb3"}

Stamp = tuple[int, int, int, int] | None
"""Inode, size, and the times of the last write and the last change; None if there is no file."""


class FileError(SettingsError):
    """A file cannot be used. The message names it and the remedy, and repeats none of its text."""


class Unreadable(FileError):
    """The cause may pass with no change to the file, as a shortage of descriptors does."""


class StillOpen(FileError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: a program still has it open for writing, so it may be half written; "
            "let that program finish, or save the file again"
        )


def stamp_of(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def folders_of(path: Path) -> set[str]:
    """The folders in which a change can alter what is at `path`, as far as they exist."""
    links = filter(os.path.islink, (path, *path.parents))
    nearest = next(filter(os.path.isdir, Path(os.path.realpath(path)).parents), path.anchor)
    return {str(nearest), *(os.path.realpath(link.parent) for link in links)}


def unchanged_for(path: Path) -> float:
    """Seconds for which the file has lain as it is or, going by its folders, has been missing."""
    stamps = [stamp_of(path) or stamp_of(folder) for folder in folders_of(path)]
    return max(0, min((time.time() - stamp[3] / 1e9 for stamp in stamps if stamp), default=0))


def read_whole(path: Path, private: bool, may_be_open: bool = False) -> str | None:
    """The file's text, or None if there is no file. Only its owner may write a `private` one.

    `may_be_open` is the caller's suspicion, which counts where Linux will not say.
    """
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FileError(f"{path}: is not a regular file; put one in its place")
        with path.open("rb") as file, _no_writers(path, file.fileno(), may_be_open):
            if private and _others_can_write(file.fileno()):
                raise FileError(f"{path}: other users can write to it; run chmod 600 on it")
            content = file.read(LARGEST + 1)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise Unreadable(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > LARGEST:
        raise FileError(f"{path}: is larger than {LARGEST >> 20} MiB; shorten it")
    # Raising inside `except` would keep the decoder's error, and with it the file's content.
    with contextlib.suppress(UnicodeDecodeError):
        return content.decode()
    raise FileError(f"{path}: is not UTF-8 text; save it as UTF-8")


def _others_can_write(descriptor: int) -> bool:
    if sys.platform == "win32" or not os.fstat(descriptor).st_mode & 0o022:
        return False
    return not os.fstatvfs(descriptor).f_flag & os.ST_RDONLY


@contextlib.contextmanager
def _no_writers(path: Path, descriptor: int, may_be_open: bool) -> Iterator[None]:
    """Linux grants a read lease only on a file that nobody has open for writing."""
    with contextlib.ExitStack() as lease:
        if sys.platform == "linux":
            try:
                # A writer who arrives meanwhile causes a signal, by default a fatal one.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                lease.callback(fcntl.fcntl, descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except OSError as error:
                # Another user's file gets no lease, and one on the network may get none either.
                is_open = isinstance(error, BlockingIOError) and not _is_on_the_network(descriptor)
                if is_open or may_be_open:
                    raise StillOpen(path) from None
        yield


def _is_on_the_network(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = map(str.split, Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return any(m[2] == number and m[m.index("-") + 1] in _NETWORK_FILE_SYSTEMS for m in mounts)


def read_text(path: Path, *, private: bool = False) -> str:
    """The text, which is empty if there is no file. A writer gets a moment to finish."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(StillOpen):
            return read_whole(path, private) or ""
        time.sleep(0.01)
    return read_whole(path, private) or ""


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[Path]:
    """Exclude other writers, and give the file behind any links. The OS frees a dead one's lock."""
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(target.with_name(f".{target.name}.lock"))
        with lock.acquire(timeout=_LOCK_PATIENCE, poll_interval=0.01):
            _give_to_owner_of(target, Path(lock.lock_file))
            yield target
    except filelock.Timeout:
        raise FileError(f"{path}: another writer has held it for {_LOCK_PATIENCE} s") from None
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from None


def rewrite(path: Path, change: Callable[[str], str], *, private: bool = False) -> None:
    """Replace the file's text with `change(text)`, all at once and durably.

    An editor takes no lock, so if one saves meanwhile, `change` is asked again.
    """
    with _locked(path) as target:
        while True:
            stamp = stamp_of(target)
            before = read_text(path, private=private)
            if (after := change(before)) == before:
                return
            if len(content := after.encode()) > LARGEST:
                raise FileError(f"{path}: would be larger than {LARGEST >> 20} MiB")
            with _draft(target, content, private) as draft:
                if stamp_of(target) == stamp:
                    draft.replace(target)
                    return _flush_folder(target.parent)


@contextlib.contextmanager
def _draft(target: Path, content: bytes, private: bool) -> Iterator[Path]:
    draft = target.with_name(f".{target.name}.draft")  # one name, so killed writers leave one file
    draft.unlink(missing_ok=True)
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            _give_to_owner_of(target, draft)
            if sys.platform != "win32" and not private and target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _give_to_owner_of(target: Path, made: Path) -> None:
    """`sudo llmbay keys set` must not lock a service out of its own files."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            owner = (target if target.exists() else target.parent).stat()
            os.lchown(made, owner.st_uid, owner.st_gid)


def _flush_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
