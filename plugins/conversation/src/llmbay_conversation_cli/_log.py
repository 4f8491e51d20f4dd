"""A journal's entries as lines for a person to read."""

import json
from datetime import datetime
from typing import Any

from llmbay_cli import printable
from llmbay_conversation import Totals


def describe(entry: dict[str, Any]) -> str:
    """Further lines are indented, so that no text can pose as an entry."""
    head = f"{datetime.fromisoformat(entry['time']).astimezone():%F %T}  {entry['kind']:<11}  "
    return head + printable("\n".join(filter(None, _details(entry)))).replace("\n", "\n    ")


def describe_totals(totals: Totals) -> str:
    usage = totals.usage
    tokens = _tokens(usage.input_tokens, usage.output_tokens) if usage else "tokens unknown"
    mark = " (partly estimated)" if usage and usage.estimated else ""
    return f"{totals.steps} step{'s' * (totals.steps != 1)}, {tokens}, {_cost(totals.cost)}{mark}"


def _details(entry: dict[str, Any]) -> list[str]:
    match entry:
        case {"kind": "select", "model": model, "reasoning_effort": effort}:
            return [(model or "the model setting") + (f", effort {effort}" if effort else "")]
        case {"kind": "system" | "summary", "text": text}:
            return [text]
        case {"kind": "prompt", "turn": turn, "messages": messages}:
            return [f"turn {turn}", *(_block(b) for m in messages for b in m["blocks"])]
        case {"kind": "undo", "turn": turn}:
            return [f"turn {turn}"]
        case {"kind": "step", "step": step, "model": model}:
            return [f"{step}: {model}"]
        case {"kind": "route", "choice": choice}:
            return [choice["message"]]
        case {"kind": "retry", "retry": retry}:
            return [f"{retry['number']} after {retry['code']}: {retry['message']}"]
        case {"kind": "reply", "reply": reply, "cost": cost}:
            usage = reply["usage"]
            facts = [
                reply["model"],
                *(f"{name}={json.dumps(value)}" for name, value in reply["params"].items()),
                reply["finish_reason"],
                _tokens(usage["input_tokens"], usage["output_tokens"]) if usage else "no usage",
                _cost(cost),
            ]
            unlisted = (record for record in reply["records"] if record["kind"] != "route")
            records = (f"[{record['kind']}] {record['message']}" for record in unlisted)
            return [", ".join(facts), *records, *map(_block, reply["message"]["blocks"])]
        case {"kind": "failure", "code": code, "message": message, "partial": partial}:
            blocks = partial["blocks"] if partial else []
            return [f"{code}: {message}" if message else code, *map(_block, blocks)]
        case {"kind": "tool_result", "name": name, "result": result}:
            return [name + " failed" * result.get("is_error", False), _block(result)]
        case {"kind": "approval", "name": name, "approved": approved, "reason": reason}:
            return [f"{name} {'approved' if approved else 'declined'}", reason]
        case {"kind": "left_out"}:
            return ["refused images and documents are no longer sent"]
        case {"kind": "nested", "step": step, "position": position, "entry": inner}:
            return [f"in call {step}.{position}: {inner['kind']}", *_details(inner)]
    return [entry["name"]]


def _block(block: dict[str, Any]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "reasoning", "text": text}:
            return f"[reasoning] {text}"
        case {"type": "tool_call", "name": name}:
            return f"[call] {name} {block.get('raw', '{}')}"
        case {"type": "tool_result", "content": content}:
            return "\n".join(map(_block, content))
    return f"[{block['type']}] {block.get('name', '')}"


def _tokens(sent: int, written: int) -> str:
    return f"{sent:,} tokens in, {written:,} out"


def _cost(cost: float | None) -> str:
    return "cost unknown" if cost is None else f"${cost:.{6 if 0 < cost < 0.01 else 2}f}"
