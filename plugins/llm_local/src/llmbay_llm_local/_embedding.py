"""Embed texts with a sentence-transformers model, which left to itself would cut long ones.

Code in a model's repository is never run, and only weights in safetensors are downloaded.
"""

import os
from array import array
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download, try_to_load_from_cache
from sentence_transformers import SentenceTransformer

from llmbay import Embeddings, EmbedRequest, LLMError, Usage

from ._job import Job
from ._model import ModelChoice, as_llm_errors, temporary_progress_bars, torch_device

_MODULES = "modules.json"
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_UNCUT = {"text": {"truncation": False, "verbose": False}}


class EmbeddingModel:
    def __init__(self, choice: ModelChoice, job: Job) -> None:
        self.choice, device = choice, torch_device(choice.device)
        with as_llm_errors(choice.name), temporary_progress_bars():
            self._network: Any = SentenceTransformer(
                _folder(choice.name, job),
                device=str(device),
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"dtype": choice.dtype, "use_safetensors": True},
            )

    def answer(self, job: Job) -> None:
        request: EmbedRequest = job.call.request
        network, prompt = self._network, self._prompt(request)
        tokens = sum(self._tokens(text, prompt) for text in request.texts)
        if (request.dimensions or 0) > (size := network.get_embedding_dimension()):
            message = f"{self.choice.name} gives {size} numbers at most. Lower dimensions=."
            raise LLMError(message, code="invalid_request")
        with network[0].register_forward_pre_hook(lambda *_: job.raise_if_cancelled()):
            rows = network.encode(
                list(request.texts),
                prompt=prompt,
                truncate_dim=request.dimensions,
                normalize_embeddings=(request.dimensions or size) < size,
                show_progress_bar=False,
            )
        vectors = [array("f", row.tobytes()) for row in rows.astype("float32")]
        job.emit(Embeddings(vectors, usage=Usage(tokens, 0), served_model=self.choice.name))

    def _prompt(self, request: EmbedRequest) -> str | None:
        prompts: dict[Any, str] = self._network.prompts
        name = request.params.extra_body.get("prompt_name", self._network.default_prompt_name)
        if name is not None and name not in list(prompts):
            message = f"{self.choice.name} has no prompt {name!r}. It has: {', '.join(prompts)}."
            raise LLMError(message, code="invalid_request")
        return prompts.get(name)

    def _tokens(self, text: str, prompt: str | None) -> int:
        features = self._network.preprocess([text], prompt=prompt, processing_kwargs=_UNCUT)
        tokens: int = features["input_ids"].shape[-1]
        if tokens > (limit := self._network.max_seq_length or tokens):
            raise LLMError(
                f"A text of {tokens:,} tokens is too long for {self.choice.name}, which reads "
                f"{limit:,}. It begins {text[:40]!r}. Split it into shorter passages.",
                code="context_overflow",
            )
        return tokens


def _folder(name: str, job: Job) -> str:
    """The model's files. The weights come last, so a cached model that has them is whole."""
    if os.path.isabs(name):
        return _checked(name)
    # Without a network, asking the hub about a downloaded model takes minutes to fail.
    cached = try_to_load_from_cache(name, _MODULES)
    if isinstance(cached, str) and (Path(cached).parent / "model.safetensors").exists():
        return str(Path(cached).parent)
    folder = _checked(job.wait_for(partial(snapshot_download, name, allow_patterns=_SMALL_FILES)))
    return job.wait_for(
        lambda: snapshot_download(name, revision=Path(folder).name, allow_patterns="*.safetensors")
    )


def _checked(folder: str) -> str:
    # The library would make up a way of pooling, and give poor vectors without a word.
    if not (Path(folder) / _MODULES).exists():
        raise ValueError(f"it has no {_MODULES}, so it is not a sentence-transformers model")
    return folder
