"""How much memory a stream takes while its reader dawdles and the server has much more to send."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

import clients
from shapes import Job

PAUSE = 2  # seconds


def megabytes():
    return psutil.Process().memory_info().rss / 2**20


def growth_sync(prepare, job):
    list(prepare(Job())())
    before, texts = megabytes(), prepare(job)()
    next(texts)
    time.sleep(PAUSE)
    return megabytes() - before


async def growth_async(prepare, job):
    [text async for text in prepare(Job())()]
    before, texts = megabytes(), prepare(job)()
    await anext(texts)
    await asyncio.sleep(PAUSE)
    return megabytes() - before


def main():
    command = [sys.executable, Path(__file__).with_name("server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        urls = json.loads(server.stdout.readline())
        for deltas in (20_000, 200_000):
            job = Job(deltas=deltas)
            blocking = growth_sync(clients.llmbay_sync(urls), job)
            awaited = asyncio.run(growth_async(clients.llmbay_async(urls), job))
            print(f"{deltas:,} deltas waiting: {blocking:.1f} MB sync, {awaited:.1f} MB async")


if __name__ == "__main__":
    main()
