"""A conversation's step with 5 MB images in its history, and how long it holds the event loop."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time

from llmbay import Image, Kernel, Message
from llmbay_conversation import AsyncConversation

# In a process of its own, and deaf to what is sent, so that it takes no time from the loop.
SERVER = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"choices":[{"message":{"content":"Seen."},"finish_reason":"stop"}]}')

    def log_message(self, *details):
        pass

server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + (2000).to_bytes(4) + (1500).to_bytes(4)


def picture():
    return Message.user("And this?", Image.load(PNG_START + os.urandom(5_000_000)))


async def show(name, work):
    task, stall, began = asyncio.ensure_future(work), 0.0, time.process_time()
    while not task.done():
        asleep = time.perf_counter()
        await asyncio.sleep(0.001)
        stall = max(stall, time.perf_counter() - asleep - 0.001)
    await task
    cpu = time.process_time() - began
    print(f"{name:<44} {cpu * 1e3:7.1f} ms CPU, longest stall {stall * 1e3:6.1f} ms", flush=True)


async def measure(kernel, count):
    chat = AsyncConversation(kernel.aio, f"album-{count}")
    for _ in range(count - 1):
        await chat.run(picture())
    await show(f"{count} images, the step that adds the last", chat.run(picture()))
    await show(f"{count} images, a later step", chat.run("Which is best?"))
    resumed = AsyncConversation(kernel.aio, chat.name)
    await show(f"{count} images, the first step after resuming", resumed.run("And now?"))


def main():
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server,
    ):
        os.environ["LLMBAY_HOME"] = home
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        route = {"base_url": url, "models": {"a": {"context_window": 1_000_000}}}
        try:
            with Kernel({"model": "http/a", "openai": {"routes": {"http": route}}}) as kernel:
                asyncio.run(AsyncConversation(kernel.aio, "imports").run(picture()))
                for count in (1, 10):
                    asyncio.run(measure(kernel, count))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
