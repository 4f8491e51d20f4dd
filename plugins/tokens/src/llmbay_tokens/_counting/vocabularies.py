"""Load each vocabulary once, on a thread of its own, so that no caller hangs on a download."""

import importlib.util
import re
import threading
import time
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from llmbay import LLMError, start_thread

from .counter import Vocabulary
from .hugging_face import HuggingFace, download
from .tiktoken import ENCODING_NAME, Tiktoken

_RETRY_AFTER = 300  # seconds
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)")


class Unavailable(Exception):
    """The vocabulary cannot be had just now, through no fault of the settings."""


class Vocabularies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loading: dict[str, tuple[float, Future[Vocabulary]]] = {}
        self._ready: dict[str, Vocabulary] = {}

    def loaded(self, name: str) -> Vocabulary | None:
        return self._ready.get(name)

    def get(self, name: str, timeout: float) -> Vocabulary:
        """Raises `LLMError` for a name that can never work, and otherwise `Unavailable`."""
        if name not in self._ready:
            is_encoding = ENCODING_NAME.fullmatch(name)
            needed = ["tiktoken"] if is_encoding else ["tokenizers", "huggingface_hub", "jinja2"]
            if not all(map(importlib.util.find_spec, needed)):
                raise LLMError(
                    f'The tokenizer {name} needs an extra: run `pip install ".[tokenizers]"` in '
                    "the llmbay source tree",
                    code="unsupported",
                )
            remote = is_encoding or (_REPOSITORY.fullmatch(name) and not Path(name).exists())
            self._ready[name] = self._fetch(name, timeout) if remote else _read(name)
        return self._ready[name]

    def _fetch(self, name: str, timeout: float) -> Vocabulary:
        with self._lock:
            now, (began, loading) = time.monotonic(), self._loading.get(name, (0, None))
            failed = loading and loading.done() and loading.exception()
            if loading is None or (failed and now > began + _RETRY_AFTER):
                began, loading = now, start_thread(partial(_download, name), name)
                self._loading[name] = began, loading
        # The timeout runs from the start of the download, so a dead network delays only once.
        if not wait([loading], max(0, began + timeout - now)).done:
            raise Unavailable(f"{name} has not arrived within {timeout:g} s")
        if (error := loading.exception()) is None:
            return loading.result()
        if isinstance(error, LookupError) and ENCODING_NAME.fullmatch(name):
            raise _unusable(name, error)
        raise Unavailable(f"{name} could not be fetched ({type(error).__name__})")


def _download(name: str) -> Vocabulary:
    return Tiktoken(name) if ENCODING_NAME.fullmatch(name) else HuggingFace(name, download(name))


def _read(name: str) -> Vocabulary:
    try:
        path = Path(name).expanduser()
        return HuggingFace(name, path / "tokenizer.json" if path.is_dir() else path)
    except Exception as error:  # tokenizers raises plain Exception
        raise _unusable(name, error) from None


def _unusable(name: str, error: Exception) -> LLMError:
    return LLMError(
        f"The tokenizer {name!r} cannot be used: {error}. Name a tiktoken encoding such as "
        "o200k_base, a hub repository as owner/name, a folder with tokenizer.json, or estimate.",
        code="invalid_request",
    )
