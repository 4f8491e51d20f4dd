"""The loopback server of the benchmarks. It prints its URLs, and ends when its input closes.

The model's name picks the reply: `KIND-DELTAS-GAP_MS`, where the kind is `text`, `json` or
`call`. Each reply is made once by the testing kit and then replayed, so that the server is cheap.
"""

import asyncio
import functools
import json
import re
import ssl
import sys
import urllib.request

import trustme

from llmbay_testing import ScriptedServer
from shapes import expected_pieces

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ntransfer-encoding: chunked\r\n\r\n"
# What a real chunk carries besides its delta, and every client has to skip.
BALLAST = (
    b'"created":1798900000,"service_tier":"default","system_fingerprint":"fp_0123456789",'
    b'"usage":null,"choices": [{"logprobs":null,'
)


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@functools.cache
def frames(path, model, streamed):
    kind, deltas, _ = model.split("-")
    pieces = expected_pieces(kind, int(deltas))
    if not streamed:
        message = {"role": "assistant", "content": "".join(pieces)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        whole = {"id": "1", "object": "chat.completion", "model": model, "choices": [choice]}
        return [HEAD % b"application/json" + chunked(json.dumps(whole).encode()) + chunked(b"")]
    with ScriptedServer() as maker:
        maker.answers(calls=[("tool_0", pieces)]) if kind == "call" else maker.answers(*pieces)
        with urllib.request.urlopen(
            maker.url + path, json.dumps({"model": model}).encode()
        ) as reply:
            body = reply.read().replace(b'"choices": [{', BALLAST)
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
            model = re.search(rb'"((?:text|json|call)-\d+-(\d+))"', body)
            streamed = re.search(rb'"stream": ?true', body) is not None
            reply = frames(head.split()[1].decode(), model[1].decode(), streamed)
            if gap := int(model[2]) / 1000:
                for frame in reply:
                    writer.write(frame)
                    await asyncio.sleep(gap)
            else:
                writer.write(b"".join(reply))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError, ssl.SSLError):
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


if __name__ == "__main__":
    asyncio.run(main())
