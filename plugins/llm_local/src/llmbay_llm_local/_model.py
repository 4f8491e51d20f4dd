"""Load a chat model from the hub or a folder: the small files at once, the weights on demand.

Code in a model's repository is never run, and weights are read only from safetensors.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import torch
from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from llmbay import Call, LLMError

from ._job import Job
from ._settings import LocalRoute

_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_ONE_DAY = 86_400  # seconds

# Mirrors advise a timeout of decades, which overflows when the hub's client opens a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _ONE_DAY)


class ModelChoice(NamedTuple):
    name: str
    device: str
    dtype: str

    @classmethod
    def of(cls, call: Call) -> Self:
        settings, name = cast(LocalRoute, call.route.settings), call.request.model_id
        if os.path.isdir(folder := os.path.expanduser(name)):
            name = os.path.abspath(folder)
        elif not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise LLMError(
                f"{name!r} is neither a folder nor a model's name on the hub. Write "
                "local/OWNER/NAME, local/./relative/folder or local//absolute/folder.",
                code="invalid_request",
            )
        return cls(name, settings.device, settings.dtype)


class ChatModel:
    def __init__(self, choice: ModelChoice, job: Job) -> None:
        self.choice, self._device = choice, torch_device(choice.device)
        self._network: Any = None
        with as_llm_errors(self.choice.name):
            # Without a network, asking the hub about a downloaded model takes minutes to fail.
            self._source = _cached_folder(choice.name) or choice.name
            config = job.wait_for(
                lambda: AutoConfig.from_pretrained(self._source, trust_remote_code=False)
            )
            self.tokenizer: Any = AutoTokenizer.from_pretrained(
                self._source, trust_remote_code=False
            )
        if not self.tokenizer.chat_template:
            raise LLMError(
                f"{choice.name} has no chat template, so it is not a chat model. "
                "Look for its Instruct or Chat variant.",
                code="unsupported",
            )
        self.window: int = getattr(
            config.get_text_config(), "max_position_embeddings", self.tokenizer.model_max_length
        )

    def download(self, job: Job) -> None:
        """Fetch the weights now. Loading would fetch them too, but cannot be cancelled."""
        name = self._source
        if self._network is not None or os.path.isabs(name):
            return
        with as_llm_errors(self.choice.name):
            try:
                files = _shards(Path(hf_hub_download(name, _INDEX)))
            except errors.EntryNotFoundError:
                files = [_WEIGHTS]
            for file in files:
                job.wait_for(partial(hf_hub_download, name, file))

    def network(self) -> Any:
        if self._network is None:
            with as_llm_errors(self.choice.name), temporary_progress_bars():
                loaded: Any = AutoModelForCausalLM.from_pretrained(
                    self._source,
                    dtype=self.choice.dtype,
                    use_safetensors=True,
                    trust_remote_code=False,
                    output_loading_info=True,
                )
                network, report = loaded
                if missing := report["missing_keys"]:  # transformers fills them in at random
                    raise ValueError(f"its files lack weights such as {min(missing)}")
            self._network = network.to(self._device)
        return self._network


@contextlib.contextmanager
def as_llm_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _to_llm_error(error, name) from error


def _cached_folder(name: str) -> str | None:
    """The model's folder in the hub's cache, if it is sure to hold all that loading needs."""
    config = None if os.path.isabs(name) else try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    try:
        needed = ["tokenizer.json", "generation_config.json"]
        needed += _shards(folder / _INDEX) if (folder / _INDEX).exists() else [_WEIGHTS]
        if "chat_template" not in json.loads((folder / "tokenizer_config.json").read_bytes()):
            needed.append("chat_template.jinja")
    except FileNotFoundError:
        return None
    return str(folder) if all((folder / file).exists() for file in needed) else None


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


@contextlib.contextmanager
def temporary_progress_bars() -> Iterator[None]:
    """transformers would leave a "Loading weights" bar in every log and above every answer."""
    quiet = {"disable": None, "leave": False}  # With None, a bar shows only at a terminal.
    earlier = set_tqdm_hook(lambda bar, given, named: bar(*given, **named | quiet))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)


def _to_llm_error(error: Exception, name: str) -> LLMError:
    """transformers wraps the hub's errors, so the class is found among the causes."""
    causes: list[BaseException] = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    status = next(
        (c.response.status_code for c in causes if isinstance(c, errors.HfHubHTTPError)), None
    )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return LLMError(f"{name} has no safetensors weights. Choose another model.", "unsupported")
    if status in (401, 403, 404):
        return LLMError(
            f"{name} is not a folder here, and the hub does not offer it (HTTP {status}). Check "
            "the name. For a gated or private model, get access and run `hf auth login`.",
            code="invalid_request",
            status=status,
        )
    reason = str(error).partition("\n")[0].strip().rstrip(".")
    if status or any(map(_is_unreachable, causes)):
        message = f"{name} could not be downloaded: {reason}."
        # The hub's client has already tried again.
        return LLMError(message, "connection", status=status, retryable=False)
    if "trust_remote_code" in str(error):
        reason = "it needs code from its repository, which llmbay never runs"
    return LLMError(f"{name} cannot be loaded: {reason}.", code="unsupported")


def _is_unreachable(error: BaseException) -> bool:
    # Compare the module's name, because versions of the hub's client use different httpx packages.
    from_transport = type(error).__module__.startswith("httpx")
    return from_transport or isinstance(error, errors.LocalEntryNotFoundError)


def torch_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise LLMError(
            f"torch cannot use the device {name!r}: {error}. Change `device` in the settings.",
            code="unsupported",
        ) from None
