"""What is sent and what comes back, the same for every client."""

import base64
import json
import random
from dataclasses import dataclass, field

DIMENSIONS = 1536


@dataclass(eq=False)
class Job:
    kind: str = "text"
    deltas: int = 20
    gap_ms: int = 0
    protocol: str = "chat"
    messages: list = field(default_factory=lambda: [{"role": "user", "content": "hi"}])
    tools: list = field(default_factory=list)
    scheme: str = "http"
    streamed: bool = True
    as_dicts: bool = False
    """The caller passes plain dicts each time, instead of the library's own objects."""

    @property
    def model(self):
        return f"{self.kind}-{self.deltas}-{self.gap_ms}"


def expected_pieces(kind, deltas):
    if kind == "text":
        return [f" w{i % 1000:03}" for i in range(deltas)]
    if kind == "vectors":
        return describe_vectors([n] * DIMENSIONS for n in range(deltas))
    if kind == "call":
        return ['{"path": "', *["twenty characters.  "] * deltas, '"}']
    rows = [f'{"," if i else ""}{{"name": "row {i}", "size": {i}}}' for i in range(deltas)]
    return ['{"rows": [', *rows, "]}"]


def passages(count):
    return [f"Passage {n} is about one thing. " * 16 for n in range(count)]


def describe_vectors(vectors):
    """Enough to show a vector that is missing, cut or out of order, at next to no cost."""
    return [f"{len(vector)} of {vector[-1]:.0f}, " for vector in vectors]


def agent_history(steps, run=""):
    """Histories of different runs have no step in common."""
    messages = [{"role": "user", "content": "Remove the deprecated calls. " * 70}]
    for i in range(steps):
        function = {"name": "tool_0", "arguments": json.dumps({"path": f"src/{i}.py"})}
        call = {"id": f"call_{run}{i}", "type": "function", "function": function}
        result = f'x = "{i}"  # 行\n' * 110
        messages.append(
            {"role": "assistant", "content": f"step {run}{i} " * 20, "tool_calls": [call]}
        )
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def tools(count, depth=0):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    for level in range(depth):
        fields = {f"field_{i}": {"type": "integer", "description": "A count."} for i in range(5)}
        schema = {"type": "object", "properties": fields | {f"level_{level}": schema}}
    described = {"description": "Reads. " * 12, "parameters": schema}
    return [
        {"type": "function", "function": {"name": f"tool_{i}"} | described} for i in range(count)
    ]


def with_image(size):
    url = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(size)).decode()
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
