"""Notice a tool call that the server failed to parse, and passed on as text.

It is never turned into a call: the text may be a quotation of something that an attacker wrote.
"""

from __future__ import annotations

import re

from ..._core.errors import LLMError
from ..reply import Reply
from ..request import Request

# Each is a model family's tag together with the start of a call, so a mere mention is no match.
_MARKUP = re.compile(
    r"""
      <\|?tool_calls?\|?> \s{0,20} (?: \[? \s{0,20} \{ | [\w.:-]{1,80} \s{0,20} [{(<] )
    | <function=[\w.-]{1,80}>
    | <(?: \W{1,2}DSML\W{1,2} | \w{1,20}: )? invoke \s name="
    | <\W tool[_\u2581]call[_\u2581]begin \W> \s{0,20} [\w.:-]{1,80} \s{0,20} <
    | <\|(?: python_tag | tool_call_start )\|> \s{0,20} (?: [\[{] | [\w.]{1,80} \( )
    | <\|channel\|> \w{1,20} \s to=functions\.
    | \[TOOL_(?: CALLS | REQUEST )\] \s{0,20} (?: [\[{] | [\w.-]{1,80} [\[{] )
    """,
    re.VERBOSE,
)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# Other models write a call with no tag, as JSON or as Python. It is then all that they write.
_BARE = re.compile(
    r"""
    (?: ```(?:json)? \s* )? (?: \[ \s* )? \{ \s* (?: "type": \s* "function", \s* )?
    "name": \s* "(?P<json>[^"]+)", \s* "(?: arguments | parameters )": .* [}\]] (?: \s* ``` )?
    | \[ (?P<python>[\w.-]+) \( .* \) \]
    """,
    re.VERBOSE | re.DOTALL,
)


def refuse_leaked_call(request: Request, reply: Reply) -> None:
    uses_tools = request.tools or any(message.role == "tool" for message in request.messages[-2:])
    if not uses_tools or reply.finish_reason != "stop" or reply.output is not None:
        return
    text = reply.text.strip()
    bare = _BARE.fullmatch(text)
    is_bare_call = bare and any(tool.name in bare.groups() for tool in request.tools)
    if is_bare_call or (_MARKUP.search(text) and _MARKUP.search(_CODE.sub("`", text))):
        raise LLMError(
            f"{request.model} wrote a tool call as text, which is no answer and was not run. If "
            "this keeps happening, check that its server has the tool-call parser for this model.",
            code="invalid_output",
            retryable=True,
        )
