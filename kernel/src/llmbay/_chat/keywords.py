"""Name the right keyword for one that was misspelt, or that another library uses."""

from collections.abc import Collection, Iterable

from .._core.errors import LLMError
from .._core.settings import field_key, nearest

_OTHER_NAMES = {
    "output=": "response_format text_format output_format response_model output_type "
    "response_schema json_schema schema format",
    "max_tokens=": "max_completion_tokens max_output_tokens max_new_tokens num_predict",
    "stop=": "stop_sequences",
    "seed=": "random_seed",
    "system=": "instructions system_prompt system_instruction",
    "tools=": "functions",
    "tool_choice=": "function_call",
    "logprobs=": "top_logprobs",
    "reasoning_effort=": "reasoning thinking effort",
    "extra_headers=": "headers",
    "timeout=": "request_timeout",
    "the first argument": "input prompt contents",
    "kernel.stream(...), or kernel.complete(...) for a whole answer": "stream stream_options",
    "one call for each answer": "n best_of",
    "`retry:` in the settings": "max_retries num_retries",
    "base_url=": "api_base",
}
_REMEDIES = {
    field_key(name): remedy for remedy, names in _OTHER_NAMES.items() for name in names.split()
}


def refuse_wrong_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if field_key(name) not in map(field_key, known):
            raise _refusal(name, known) from None


def _refusal(name: str, known: Iterable[str]) -> LLMError:
    if remedy := _REMEDIES.get(field_key(name)):
        advice = f"Use {remedy}."
    else:
        match = nearest(name, known, 0.75)
        advice = f"Did you mean {match}=? " if match else ""
        advice += "A provider's own parameters go in extra_body."
    return LLMError(f"There is no parameter {name}. {advice}", code="invalid_request")
