import math
import subprocess
import sys
from pathlib import Path

import pytest

from llmbay import Kernel, LLMError, Usage
from llmbay_llm_local import Local

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(600)]
NAME = "sentence-transformers/all-MiniLM-L6-v2"
MODEL = f"local/{NAME}"
TEXTS = ["The cat sleeps on the sofa.", "Interest rates rose again.", "Un llama à Cuzco 🦙", " "]
EXAMPLE = Path(__file__).parents[2] / "examples" / "retrieval.py"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    settings = {"local": {"models": {NAME: {"max_batch": 3}}}}
    with Kernel(settings, [Local], discover=False, home=tmp_path_factory.mktemp("home")) as kernel:
        yield kernel


def test_the_vectors_are_those_of_the_library(kernel):
    import numpy
    from sentence_transformers import SentenceTransformer

    result = kernel.embed(TEXTS, model=MODEL)
    library = SentenceTransformer(NAME)
    matrix = numpy.array(result.vectors)
    assert (matrix.shape, matrix.dtype) == ((4, 384), numpy.float32)
    numpy.testing.assert_allclose(matrix, library.encode(TEXTS), atol=1e-5)
    assert result.usage == Usage(sum(map(len, library.tokenizer(TEXTS)["input_ids"])), 0)
    question = kernel.embed("Where is the kitten napping?", model=MODEL).vectors[0]
    assert (matrix @ question).argmax() == 0


def test_a_text_that_just_fits_is_embedded_and_a_longer_one_is_not_cut(kernel):
    assert kernel.embed("word " * 254, model=MODEL).usage == Usage(256, 0)
    with pytest.raises(LLMError, match="257 tokens") as caught:
        kernel.embed(["short", "word " * 255], model=MODEL)
    assert caught.value.code == "context_overflow"


def test_fewer_dimensions_are_the_first_ones_at_unit_length(kernel):
    (whole,) = kernel.embed(TEXTS[0], model=MODEL).vectors
    (short,) = kernel.embed(TEXTS[0], model=MODEL, dimensions=16).vectors
    length = math.hypot(*whole[:16])
    assert list(short) == pytest.approx([number / length for number in whole[:16]], abs=1e-5)
    with pytest.raises(LLMError, match="384 numbers at most"):
        kernel.embed("a", model=MODEL, dimensions=385)


def test_a_folder_loads_and_its_named_prompt_goes_before_the_text(kernel, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(NAME, prompts={"query": "query: "}).save(str(tmp_path))
    model = f"local/{tmp_path}"
    prompted = kernel.embed("cats", model=model, extra_body={"prompt_name": "query"})
    assert prompted.vectors == kernel.embed("query: cats", model=model).vectors
    with pytest.raises(LLMError, match="has no prompt 'other'"):
        kernel.embed("cats", model=model, extra_body={"prompt_name": "other"})


def test_a_model_that_was_not_made_for_embeddings_is_refused(kernel):
    with pytest.raises(LLMError, match="not a sentence-transformers model") as caught:
        kernel.embed("a", model="local/HuggingFaceTB/SmolLM2-135M-Instruct")
    assert caught.value.code == "unsupported"


def test_the_example_finds_a_passage_by_its_meaning(kernel, scripted_server, llmbay_home):
    route = f"openai: {{routes: {{house: {{base_url: '{scripted_server.url}'}}}}}}"
    (llmbay_home / "settings.yaml").write_text(f"model: house/m\n{route}\n")
    Path("notes.txt").write_text(f"{TEXTS[1]}\n\n{TEXTS[0]}\n")
    scripted_server.answers('{"claims": [{"text": "There.", "passage": 1, "quote": "sofa"}]}')
    command = [sys.executable, EXAMPLE, ".", "Where is the kitten napping?", "--embedder", MODEL]
    assert '[1] notes.txt:3 "sofa"' in subprocess.check_output(command, text=True)
