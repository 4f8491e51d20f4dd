"""Answer a question from the .md and .txt files of a folder, with citations that are checked.

python examples/retrieval.py docs "What is retried?" --embedder openai/text-embedding-3-small

The cache is on, so a second run embeds only the passages that have changed.
"""

import argparse
import heapq
import itertools
import math
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, model_validator

from llmbay import Kernel, LLMError
from llmbay_cli import printable

LONGEST_PASSAGE = 500  # characters; small models read only 256 tokens
PASSAGES_SHOWN = 5
INSTRUCTIONS = (
    "Answer from the numbered passages alone. For each claim, give the number of a passage and "
    "an exact quote from it. If they do not hold the answer, make no claims."
)


class Passage(NamedTuple):
    place: str
    text: str


class Claim(BaseModel):
    text: str
    passage: int
    quote: str


def read_passages(folder: Path) -> Iterator[Passage]:
    """Each paragraph with its file and first line, in pieces if it is long."""
    for file in sorted([*folder.rglob("*.md"), *folder.rglob("*.txt")]):
        name = file.relative_to(folder)
        if not file.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        try:
            lines = enumerate(file.read_text(encoding="utf-8-sig").split("\n"), start=1)
        except UnicodeDecodeError:
            sys.exit(printable(f"{file} is not in UTF-8. Save it as that, or move it away."))
        for _, paragraph in itertools.groupby(lines, key=lambda line: not line[1].strip()):
            numbers, texts = zip(*paragraph, strict=True)
            for piece in textwrap.wrap(single_spaced(" ".join(texts)), LONGEST_PASSAGE):
                yield Passage(f"{name}:{numbers[0]}", piece)


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    return math.sumprod(one, other) / (math.hypot(*one) * math.hypot(*other))


def search(kernel: Kernel, embedder: str, question: str, passages: list[Passage]) -> list[Passage]:
    # In one call, the question and the passages are sure to be embedded by the same model.
    texts = [question, *(passage.text for passage in passages)]
    asked, *vectors = kernel.embed(texts, model=embedder).vectors
    scored = zip((cosine(asked, vector) for vector in vectors), passages, strict=True)
    return [passage for _, passage in heapq.nlargest(PASSAGES_SHOWN, scored)]


def answer(kernel: Kernel, model: str | None, question: str, found: list[Passage]) -> list[Claim]:
    numbered = {number: passage.text for number, passage in enumerate(found, start=1)}

    class Answer(BaseModel):
        claims: list[Claim]

        @model_validator(mode="after")
        def quotes_are_real(self) -> Answer:
            """A made-up quote goes back to the model to be repaired, and is never shown."""
            for claim in self.claims:
                quote = single_spaced(claim.quote)
                if not quote or quote not in numbered.get(claim.passage, ""):
                    raise ValueError(f"passage {claim.passage} does not say {quote!r}")
            return self

    shown = [f"[{number}] {text}" for number, text in numbered.items()]
    prompt = "\n\n".join([*shown, f"Question: {question}"])
    return kernel.complete(prompt, model=model, system=INSTRUCTIONS, output=Answer).output.claims


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question from a folder's files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--embedder", required=True, help="the embedding model")
    parser.add_argument("--model", help="the chat model; by default, that of the settings")
    arguments = parser.parse_args()
    if not (passages := list(read_passages(arguments.folder))):
        sys.exit(f"{arguments.folder} has no text in .md or .txt files.")
    try:
        with Kernel({"cache": {"mode": "on"}}) as kernel:
            found = search(kernel, arguments.embedder, arguments.question, passages)
            claims = answer(kernel, arguments.model, arguments.question, found)
    except LLMError as error:
        sys.exit(printable(str(error)))
    sentences = [f"{claim.text} [{number}]" for number, claim in enumerate(claims, start=1)]
    print(printable(" ".join(sentences) or "The files do not say."), end="\n\n")
    for number, claim in enumerate(claims, start=1):
        place = found[claim.passage - 1].place
        print(printable(f'[{number}] {place} "{single_spaced(claim.quote)}"'))


if __name__ == "__main__":
    main()
