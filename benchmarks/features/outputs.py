"""What `stream.outputs()` costs on a large object, beside the same stream read as text.

Give it a Python that has `openai`, and it times that SDK's parsed stream too. The SDK reads the
whole text again for each delta, so it gets only the smaller sizes.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time

from pydantic import BaseModel

from llmbay import Kernel
from llmbay_testing import Raw, ScriptedServer

DELTA = 16  # characters
SDK = """
import sys, time, openai, pydantic
class Row(pydantic.BaseModel):
    id: int
    name: str
    tags: list[str]
class Report(pydantic.BaseModel):
    rows: list[Row]
    prose: str
client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
for _ in range(2):
    began = time.process_time()
    asked = {"model": "a", "messages": [{"role": "user", "content": "Go"}]}
    with client.chat.completions.stream(**asked, response_format=Report) as stream:
        for event in stream:
            pass
print(time.process_time() - began)
"""


class Row(BaseModel):
    id: int
    name: str
    tags: list[str]


class Report(BaseModel):
    rows: list[Row]
    prose: str


def report(shape, size):
    if shape == "prose":
        return {"rows": [], "prose": 'She said "über" twice.\n' * (size // 31)}
    rows = [{"id": n, "name": f"Item {n:06}", "tags": ["a", "bc"]} for n in range(size // 58)]
    return {"rows": rows, "prose": ""}


def streamed(value):
    text = json.dumps(value)
    deltas = [{"content": text[at : at + DELTA]} for at in range(0, len(text), DELTA)]
    choices = [{"delta": {"role": "assistant"}}, *({"delta": delta} for delta in deltas)]
    choices.append({"delta": {}, "finish_reason": "stop"})
    head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "a"}
    lines = [json.dumps(head | {"choices": [{"index": 0} | choice]}) for choice in choices]
    return Raw(["".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode()])


def show(name, work):
    began = time.process_time()
    work()
    print(f"{name:<44} {(time.process_time() - began) * 1e3:9.1f} ms CPU", flush=True)


def compare(kernel, label, schema):
    def read(view, output):
        with kernel.stream("Go", output=output) as stream:
            for _ in getattr(stream, view)():
                pass

    async def read_async():
        async with kernel.aio.stream("Go", output=Report) as stream:
            async for _ in stream.outputs():
                pass

    show(f"{label}, text()", lambda: read("text", Report))
    show(f"{label}, outputs()", lambda: read("outputs", Report))
    show(f"{label}, outputs(), async", lambda: asyncio.run(read_async()))
    show(f"{label}, outputs(), JSON Schema", lambda: read("outputs", schema))


def main():
    schema = Report.model_json_schema()
    with tempfile.TemporaryDirectory() as home, ScriptedServer() as server:
        os.environ["LLMBAY_HOME"] = home
        url = server.url + "/v1"
        with Kernel(
            {"model": "http/a", "openai": {"routes": {"http": {"base_url": url}}}}
        ) as kernel:
            server.answers(json.dumps(report("rows", 100)))
            for output in (Report, schema):  # the first call pays for imports
                kernel.complete("Go", output=output)
            for shape in ("rows", "prose"):
                for size in (10_000, 100_000, 1_000_000):
                    label = f"{size // 1000} kB of {shape}"
                    server.plays(streamed(report(shape, size)))
                    compare(kernel, label, schema)
                    if sys.argv[1:] and size <= 100_000:
                        seconds = float(subprocess.check_output([sys.argv[1], "-c", SDK, url]))
                        print(f"{label + ', openai':<44} {seconds * 1e3:9.1f} ms CPU", flush=True)


if __name__ == "__main__":
    main()
