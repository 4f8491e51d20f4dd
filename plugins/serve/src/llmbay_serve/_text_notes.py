"""Write what comes with the text of an answer that is written anew: citations and logprobs."""

from collections.abc import Iterator

from llmbay import Reply, Text
from llmbay_answer_writers import AnswerWriter, token_bytes


def passages(reply: Reply) -> Iterator[tuple[Text, range]]:
    """Each block of text, and its place in the whole. An empty one cites for all before it."""
    start = 0
    for block in reply.message.blocks:
        if isinstance(block, Text):
            yield block, range(start, start + len(block.text)) or range(start)
            start += len(block.text)


def write_passage(writer: AnswerWriter, block: Text, passage: range, is_refusal: bool) -> None:
    if block.text:
        if block.citations:
            writer.end_passage()
        writer.text(block.text, is_refusal)
    for citation in block.citations:
        writer.cite(citation, passage)
    if block.citations:
        writer.end_passage()


def write_citations(writer: AnswerWriter, reply: Reply) -> None:
    """For a stream, whose text has gone out before its citations are known."""
    cited = [(each, passage) for block, passage in passages(reply) for each in block.citations]
    for citation, passage in cited[writer.citations_sent :]:
        writer.cite(citation, passage)


def write_logprobs(writer: AnswerWriter, reply: Reply, shown: str, is_as_made: bool) -> None:
    """Tokens would bring back what a guard took out, so a changed answer's must spell its text."""
    tokens = reply.logprobs
    if tokens and (is_as_made or b"".join(map(token_bytes, tokens)) == shown.encode()):
        writer.logprobs(tokens)
