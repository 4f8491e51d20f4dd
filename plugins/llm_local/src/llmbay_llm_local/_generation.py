"""Generate one answer. This runs on the worker's thread."""

import contextlib
import os
import threading
from itertools import groupby
from typing import Any

import jinja2
import torch

from llmbay import Finish, LLMError, Params, Request, Usage

from ._job import Job
from ._model import ChatModel
from ._text import DeltaStreamer

# The process runs one job at a time, because torch's seed is global and loading patches torch.
_torch_lock = threading.Lock()


def _reset_torch_lock() -> None:
    global _torch_lock
    _torch_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_torch_lock)


def generate(model: ChatModel, job: Job) -> None:
    request = job.call.request
    prompt = _tokens(model, request)
    window = job.call.facts.context_window or model.window
    if len(prompt) >= window:
        raise LLMError(
            f"The prompt has {len(prompt):,} tokens, and the window of {request.model} holds "
            f"{window:,} with the answer. Shorten the prompt.",
            code="context_overflow",
        )
    max_tokens = min(window - len(prompt), request.params.max_tokens or window)
    model.download(job)
    with _torch_lock:
        job.raise_if_cancelled()
        try:
            finish = _run(model, job, prompt, max_tokens)
        except torch.OutOfMemoryError:
            message = f"{request.model} ran out of memory. Use a smaller model or prompt."
            raise LLMError(message, code="too_large") from None
        except (ValueError, TypeError) as error:
            message = f"transformers refused the request: {error}"
            raise LLMError(message, code="invalid_request") from error
    job.emit(finish)


def _run(model: ChatModel, job: Job, prompt: list[int], max_tokens: int) -> Finish:
    network, tokenizer, params = model.network(), model.tokenizer, job.call.request.params
    declared = network.generation_config.eos_token_id
    ends = {*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id}
    ends.discard(None)
    deltas = DeltaStreamer(tokenizer, tokenizer.decode(prompt), ends, params.stop or (), job.emit)
    given = torch.tensor([prompt], device=network.device)
    with contextlib.ExitStack() as stack:
        # Check for cancellation before each layer, since a long prompt is read in one slow step.
        for layers in network.modules():
            for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
                hook = layer.register_forward_pre_hook(lambda *_: job.raise_if_cancelled())
                stack.enter_context(hook)
        if params.seed is not None:
            stack.enter_context(torch.random.fork_rng())
            torch.manual_seed(params.seed)
        tokens = network.generate(
            given,
            attention_mask=torch.ones_like(given),
            max_new_tokens=max_tokens,
            num_beams=1,
            eos_token_id=list(ends) or None,
            pad_token_id=min(ends, default=None),
            streamer=deltas,
            stopping_criteria=[lambda *_, **__: deltas.ended],
            **_sampling(params),
        )
    usage = Usage(len(prompt), tokens.shape[1] - len(prompt))
    return Finish("stop" if deltas.ended else "length", usage, served_model=model.choice.name)


def _tokens(model: ChatModel, request: Request) -> list[int]:
    # Many templates read one system message and drop the rest, or insist that roles alternate.
    chat = [
        {"role": role, "content": "\n\n".join(message.text for message in messages)}
        for role, messages in groupby(request.messages, lambda message: message.role)
    ]
    variables: Any = request.params.extra_body.get("chat_template_kwargs") or {}
    try:
        if request.params.reasoning_effort == "none":
            template = model.tokenizer.get_chat_template()
            if "<think>" in template and "enable_thinking" not in template:
                raise ValueError("its reasoning cannot be switched off")
            variables = {"enable_thinking": False, **variables}
        tokens: list[int] = model.tokenizer.apply_chat_template(
            chat,
            add_generation_prompt=True,
            sanitize_control_tokens=True,  # so that text in a prompt cannot forge a turn
            return_dict=False,
            **variables,
        )
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        message = f"The chat template of {request.model} refuses this request: {error}"
        raise LLMError(message, code="unsupported") from None
    return tokens


def _sampling(params: Params) -> dict[str, Any]:
    """Pass only the options that the caller set, so that the rest keep the model's defaults."""
    extra = params.extra_body
    chosen: dict[str, Any] = {"temperature": params.temperature, "top_p": params.top_p}
    top_k = params.top_k and max(params.top_k, 0)  # Servers spell "no limit" as -1 too.
    chosen |= {"top_k": extra.get("top_k", top_k), "min_p": extra.get("min_p")}
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if chosen:
        chosen = {"do_sample": False} if params.temperature == 0 else chosen | {"do_sample": True}
    if (penalty := extra.get("repetition_penalty")) is not None:
        chosen["repetition_penalty"] = float(penalty) if isinstance(penalty, int) else penalty
    return chosen
