"""Time and peak memory of batches, at 3,000 rows and at 30,000, fresh and resumed.

Each figure comes from a process of its own. The model is a stand-in that answers at once,
so what is measured is llmbay. For more rows: `batch.py 100000`.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from llmbay import AsyncKernel, Finish, Kernel, Route, TextDelta, Usage
from llmbay_batch import complete_file, complete_many

SETTINGS = {"model": "instant/m"}
TEXT = "word " * 40


class Instant:
    """ScriptedModel would remember every request, and its memory would be what grows."""

    def llmbay_routes(self):
        return [Route("instant")]

    async def llmbay_stream(self, call):
        yield TextDelta(TEXT)
        yield Finish(usage=Usage(45, 40))


def prompts(rows):
    return (f"{number} {TEXT}" for number in range(rows))


def many_sync(rows):
    with Kernel(SETTINGS) as kernel:
        assert deque(complete_many(kernel, prompts(rows)), 1)[0].reply


async def many_async(rows):
    async with AsyncKernel(SETTINGS) as kernel:
        async for result in complete_many(kernel, prompts(rows)):
            assert result.reply


def file_sync(source, destination):
    with Kernel(SETTINGS) as kernel:
        assert not complete_file(kernel, source, destination).failed


def measure(name, rows, *arguments):
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL
    ) as child:
        _, status, used = os.wait4(child.pid, 0)
    assert status == 0, f"{name} failed"
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{name}_{rows}_time  {time.perf_counter() - began:.2f} s")
    print(f"{name}_{rows}_cpu  {used.ru_utime + used.ru_stime:.2f} s")
    print(f"{name}_{rows}_peak_memory  {megabytes:.1f} MB", flush=True)


def install_instant(folder):
    """Lets the real command find the stand-in, as it finds any installed plugin."""
    info = Path(folder, "instant-0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: instant\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[llmbay]\ninstant = batch:Instant\n")
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, str(Path(__file__).resolve().parent)])


def run(rows):
    def call(name, code):
        measure(name, rows, "-c", f"import asyncio, batch; {code}")

    jsonl, table = Path(f"{rows}.jsonl"), Path(f"{rows}.csv")
    with jsonl.open("w") as objects, table.open("w") as cells:
        cells.write("prompt\n")
        for prompt in prompts(rows):
            objects.write(json.dumps({"prompt": prompt}) + "\n")
            cells.write(f"{prompt}\n")

    call("many_sync", f"batch.many_sync({rows})")
    call("many_async", f"asyncio.run(batch.many_async({rows}))")
    command = ["-m", "llmbay", "batch", jsonl, "-o", f"out-{jsonl}", "-m", "instant/m", "--json"]
    for name in ("", "_resume"):
        measure(f"cli_jsonl{name}", rows, *command)
        call(f"file_csv{name}", f"batch.file_sync('{table}', 'out-{table}')")
        for output in (f"out-{jsonl}", f"out-{table}"):  # as a crash near the end leaves it
            os.truncate(output, os.path.getsize(output) * 9 // 10)


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 30_000
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LLMBAY_HOME"] = folder
        install_instant(folder)
        run(most // 10)
        run(most)
