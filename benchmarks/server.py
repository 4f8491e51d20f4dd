"""The loopback server of the benchmarks. It prints its URLs, and ends when its input closes.

The model's name picks the reply: `KIND-DELTAS-GAP_MS`, where the kind is `text`, `json`, `call`
or `vectors`. Each reply is made once and then replayed, so that the server is cheap.
"""

import array
import asyncio
import base64
import functools
import json
import os
import re
import ssl
import sys
import urllib.request

import trustme

from llmbay_testing import ScriptedServer
from shapes import DIMENSIONS, expected_pieces

MODEL = re.compile(rb'["/]((?:text|json|call|vectors)-(\d+)-(\d+))[":]')
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ntransfer-encoding: chunked\r\n\r\n"
# What a real chunk carries besides its delta, and every client has to skip.
BALLAST = (
    b'"created":1798900000,"service_tier":"default","system_fingerprint":"fp_0123456789",'
    b'"usage":null,"choices": [{"logprobs":null,'
)
GEMINI_BALLAST = (
    b'0}],"usageMetadata":{"promptTokenCount":11,"totalTokenCount":11,'
    b'"promptTokensDetails":[{"modality":"TEXT","tokenCount":11}]},"modelV'
)


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def one_body(reply):
    return [HEAD % b"application/json" + chunked(json.dumps(reply).encode()) + chunked(b"")]


def vectors(model, count):
    """Each vector is filled with its index, and packed as both clients ask for it."""
    packed = [base64.b64encode(array.array("f", [n] * DIMENSIONS)).decode() for n in range(count)]
    data = [{"object": "embedding", "index": n, "embedding": text} for n, text in enumerate(packed)]
    usage = {"prompt_tokens": count, "total_tokens": count}
    return {"object": "list", "model": model, "data": data, "usage": usage}


@functools.cache
def frames(path, model, streamed):
    kind, deltas, _ = model.split("-")
    if kind == "vectors":
        return one_body(vectors(model, int(deltas)))
    pieces = expected_pieces(kind, int(deltas))
    if not streamed and path.endswith("/completions"):
        message = {"role": "assistant", "content": "".join(pieces)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        whole = {"id": "1", "object": "chat.completion", "model": model, "choices": [choice]}
        return one_body(whole)
    with ScriptedServer() as maker:
        maker.answers(calls=[("tool_0", pieces)]) if kind == "call" else maker.answers(*pieces)
        request = json.dumps({"model": model, "stream": streamed}).encode()
        with urllib.request.urlopen(maker.url + path, request) as reply:
            body = reply.read()
    if not streamed:
        return one_body(json.loads(body))
    body = body.replace(b'"choices": [{', BALLAST).replace(b'0}], "modelV', GEMINI_BALLAST)
    events = [chunked(event + b"\n\n") for event in body.split(b"\n\n")[:-1]]
    return [
        HEAD % b"text/event-stream" + events[0],
        *events[1:-3],
        b"".join(events[-3:]) + chunked(b""),
    ]


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            path = head.split()[1]  # Gemini names the model and the form there.
            model = MODEL.search(path) or MODEL.search(body)
            streamed = b":stream" in path or re.search(rb'"stream": ?true', body) is not None
            reply = frames(path.decode(), model[1].decode(), streamed)
            deltas, gap = int(model[2]), int(model[3]) / 1000
            if not gap:
                writer.write(b"".join(reply))
            elif streamed:
                for frame in reply:
                    writer.write(frame)
                    await asyncio.sleep(gap)
            else:
                await asyncio.sleep(deltas * gap)  # a model takes as long over one body
                writer.write(b"".join(reply))
            await writer.drain()
    except asyncio.IncompleteReadError, ConnectionError, ssl.SSLError:
        writer.close()


async def main():
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    listen = functools.partial(
        asyncio.start_server, serve, "127.0.0.1", 0, backlog=4096, limit=1 << 22
    )
    servers = {"http": await listen(), "https": await listen(ssl=tls)}
    urls = {
        name: f"{name}://127.0.0.1:{s.sockets[0].getsockname()[1]}" for name, s in servers.items()
    }
    with authority.cert_pem.tempfile() as authority_file:
        print(json.dumps(urls | {"authority": authority_file}), flush=True)
        await asyncio.to_thread(sys.stdin.read)
    os._exit(0)  # asyncio would report each connection that is still open


if __name__ == "__main__":
    asyncio.run(main())
