"""Notice a tool call that the server failed to parse, and passed on as text.

It is never turned into a call: the text may be a quotation of something that an attacker wrote.
"""

import re

from ..._core.errors import LLMError
from ..._tools.names import sent_name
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
_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
# With any other tag or with none, a call is known by the name of one of the request's tools.
_NAMED = re.compile(
    r"""
      (?: ^ | [>\[] | "function": ) [ ]{0,20} \{ \s{0,20} (?: "type": \s? "function", \s{0,20} )?
      "name": \s? "([^"]{1,200})", \s{0,20} "(?: arguments | parameters )":
    | \A \{ \s{0,20} "arguments": .* "name": \s? "([^"]{1,200})" \s{0,20} \} \Z
    | \A \[? (?: print\( )? (?: default_api\. )? ([\w.-]+) \( (?: \w+= .* )? \) [\])]? \Z
    | \A \[ ([\w.-]+) \( .* \) \] \Z
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_FIELD_OF_A_CALL = re.compile(r'"(?:arguments|parameters)"')


def refuse_leaked_call(request: Request, reply: Reply) -> None:
    uses_tools = request.tools or any(message.role == "tool" for message in request.messages[-2:])
    if not uses_tools or reply.finish_reason != "stop":
        return
    text = reply.text.strip()
    if _has_markup(text, is_output=reply.output is not None) or _calls_by_name(text, request):
        raise LLMError(
            f"{request.model} wrote a tool call as text, which is no answer and was not run. If "
            "this keeps happening, check that its server has the tool-call parser for this model.",
            code="invalid_output",
            retryable=True,
        )


def _has_markup(text: str, is_output: bool) -> bool:
    """Markup between backticks is a quotation, and so is markup in a string of the output."""
    if not _MARKUP.search(text):
        return False
    unquoted = _JSON_STRING.sub('""', text) if is_output else text
    return bool(_MARKUP.search(_CODE.sub("`", unquoted)))


def _calls_by_name(text: str, request: Request) -> bool:
    if '"name"' not in text and not text.endswith((")", "]", "`")):
        return False  # This spares most answers a search that is slow on a long one.
    if request.output and _FIELD_OF_A_CALL.search(request.output.instruction):
        return False  # The caller has asked for something in the shape of a call.
    fenced = _FENCED.fullmatch(text)
    unquoted = fenced[1].strip() if fenced else _CODE.sub("`", text)
    called = {"".join(names) for names in _NAMED.findall(unquoted)}
    return bool(called) and any(called & {t.name, sent_name(t.name)} for t in request.tools)
