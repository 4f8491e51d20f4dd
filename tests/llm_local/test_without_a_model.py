"""What holds before torch is imported. Only the real_model tests may import it."""

import subprocess
import sys

import pytest

from llmbay import Image, Kernel, LLMError, Message, SettingsError, Tool
from llmbay_llm_local import Local

PICTURE = Message.user("What is this?", Image.load(b"\x89PNG"))


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    for module in ("torch", "llmbay_llm_local._generation", "llmbay_llm_local._model"):
        monkeypatch.setitem(sys.modules, module, None)


def test_having_it_installed_imports_neither_torch_nor_transformers():
    program = (
        f"import sys; sys.path = {sys.path!r}; import llmbay, llmbay_llm_local as local;"
        "print(llmbay.Kernel(plugins=[local.Local]).models('local')[0].model);"
        "print({'torch', 'transformers', 'huggingface_hub'} & sys.modules.keys())"
    )
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown.split() == ["local/ibm-granite/granite-4.0-350m", "set()"]


@pytest.mark.parametrize("facts", [{}, {"tools": True, "images": True}])
@pytest.mark.parametrize(
    ("given", "options", "named"),
    [
        ("Hi", {"tools": [Tool("t")]}, "tools"),
        (PICTURE, {}, "images"),
        (["Hi", Message.assistant("Hel")], {}, "prefill"),
        ("Hi", {"reasoning_effort": "high"}, "reasoning_effort high"),
        ("Hi", {"extra_body": {"custom_generate": "a/b"}}, "custom_generate"),
        ("Hi", {"extra_headers": {"a": "b"}}, "extra_headers"),
    ],
)
def test_what_it_cannot_do_is_refused_before_any_download(facts, given, options, named):
    with (
        Kernel({"local": {"models": {"a/b": facts}}}, [Local], discover=False) as kernel,
        pytest.raises(LLMError, match=f"does not take: {named}") as caught,
    ):
        kernel.complete(given, model="local/a/b", **options)
    assert caught.value.code == "unsupported"


def test_a_missing_torch_names_the_extra():
    with (
        Kernel({"local": {"routes": {"gpu": {}}}}, [Local], discover=False) as kernel,
        pytest.raises(LLMError, match=r'pip install "\.\[local\]"'),
    ):
        kernel.complete("Hi", model="gpu/a/b")


def test_a_url_is_refused_and_not_ignored():
    kernel = Kernel({"local": {"base_url": "http://127.0.0.1:8080"}}, [Local], discover=False)
    with pytest.raises(SettingsError, match=r"openai\.routes"):
        kernel.status()


def test_embedding_refuses_what_it_would_ignore_before_any_download():
    with (
        Kernel(plugins=[Local], discover=False) as kernel,
        pytest.raises(LLMError, match="does not take: precision in extra_body"),
    ):
        kernel.embed("Hi", model="local/a/b", extra_body={"precision": "int8"})
