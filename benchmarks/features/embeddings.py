"""CPU and peak memory for 10,000 embeddings and for 100,000, with the cache and without.

Each figure comes from a process of its own, against the loopback server. To see the openai SDK
beside them, name a Python that has it: `embeddings.py --peer PYTHON`.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

lazy import openai

lazy from llmbay import AsyncKernel, Kernel

BATCH = 500  # texts in a request
MODEL = f"vectors-{BATCH}-0"
MOST_KEPT_AS_LISTS = 10_000  # The SDK's lists of floats would take 6 GB for 100,000 texts.


def settings(url, cached):
    route = {"base_url": url, "api_key_env": "BENCH_KEY", "models": {MODEL: {"max_batch": BATCH}}}
    cache = {"mode": "on" if cached else "off", "max_megabytes": 2000}
    return {"openai": {"routes": {"house": route}}, "cache": cache}


def blocking(url, texts, cached=False):
    with Kernel(settings(url, cached)) as kernel:
        return kernel.embed(texts, model=f"house/{MODEL}").vectors


def in_async(url, texts):
    async def run():
        async with AsyncKernel(settings(url, cached=False)) as kernel:
            return (await kernel.embed(texts, model=f"house/{MODEL}")).vectors

    return asyncio.run(run())


def with_cache(url, texts):
    return blocking(url, texts, cached=True)


def with_sdk(url, texts):
    client, vectors = openai.OpenAI(base_url=url, api_key="k"), []
    for start in range(0, len(texts), BATCH):
        answer = client.embeddings.create(input=texts[start : start + BATCH], model=MODEL)
        keeps = len(texts) <= MOST_KEPT_AS_LISTS
        vectors += [entry.embedding if keeps else None for entry in answer.data]
    return vectors


CASES = {
    "sync": blocking,
    "async": in_async,
    "cache_miss": with_cache,
    "cache_hit": with_cache,
    "openai_sdk": with_sdk,
}


def measure(case, url, count):
    texts = [f"Passage {number} of {count}. " + "Some words. " * 30 for number in range(count)]
    CASES[case](url, [f"Warm up {number}" for number in range(BATCH)])
    began = time.process_time()
    assert len(CASES[case](url, texts)) == count
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    note = " (vectors dropped)" if case == "openai_sdk" and count > MOST_KEPT_AS_LISTS else ""
    print(f"{case}_{count}  {seconds:.2f} s CPU  {megabytes:.0f} MB at most{note}", flush=True)


def main(peer, counts):
    here = Path(__file__).resolve().parent
    command = [sys.executable, here.parent / "server.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = json.loads(server.stdout.readline())["http"] + "/v1"
        for count in counts:
            with tempfile.TemporaryDirectory() as home:
                environment = os.environ | {"LLMBAY_HOME": home, "BENCH_KEY": "k"}
                for case in CASES:
                    code = f"import embeddings; embeddings.measure({case!r}, {url!r}, {count})"
                    if python := peer if case == "openai_sdk" else sys.executable:
                        subprocess.run([python, "-c", code], cwd=here, env=environment, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has the openai SDK")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    main(**vars(parser.parse_args()))
