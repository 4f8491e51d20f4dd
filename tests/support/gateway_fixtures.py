"""A gateway on loopback before a scripted server, and one dialogue in each protocol."""

import asyncio
import http.client
import json
import socket
import threading
from typing import NamedTuple

import uvicorn

from llmbay import AsyncKernel
from llmbay_serve import create_app

KEY = "sk-gateway-owner-key"
PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    "messages": [{"name": "weather", "input_schema": SCHEMA}],
}


def routes(url):
    """A route for each protocol, under that protocol's name."""
    at = {"base_url": url, "api_key_env": "PROVIDER_KEY"}
    return {
        "openai": {"routes": {"chat": at, "responses": at | {"api": "responses"}}},
        "anthropic": {"routes": {"messages": at}},
    }


def question(protocol, onto=None, text="Weather?", **fields):
    history = {
        "input" if protocol == "responses" else "messages": [{"role": "user", "content": text}]
    }
    cap = {"max_tokens": 100} if protocol == "messages" else {}
    return {"model": f"{onto or protocol}/m", **history, **cap, **fields}


class Response(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def message(self):
        return self.json["error"]["message"]

    @property
    def events(self):
        lines = [line[5:] for line in self.text.splitlines() if line.startswith("data:")]
        return [json.loads(line) for line in lines if "[DONE]" not in line]


class Address:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def open(self, path, body=None, key=KEY, headers=None):
        """The connection, with the request sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        fields = ({"authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        connection.request(
            "GET" if body is None else "POST", PATHS.get(path, path), content, fields
        )
        return connection

    def send(self, *arguments, **options):
        connection = self.open(*arguments, **options)
        try:
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def openai(self):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=KEY, max_retries=0)

    def anthropic(self):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=KEY, max_retries=0)


class Listener(Address):
    """One uvicorn for many tests, each of which puts an app of its own behind it."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().__init__(self._socket.getsockname()[1])
        self.app = self.kernel = None
        config = uvicorn.Config(
            self._dispatch, interface="asgi3", lifespan="off", ws="none", log_config=None
        )
        self._server, self._loop = uvicorn.Server(config), asyncio.new_event_loop()
        serving = self._server.serve([self._socket])
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[serving])
        self._thread.start()

    async def _dispatch(self, scope, receive, send):
        await self.app(scope, receive, send)

    def start(self, settings, plugins):
        self.kernel = AsyncKernel(settings, plugins)
        self.app = create_app(self.kernel)
        return self

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    def stop(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
        self._loop.close()


def tool_loop(gateway, protocol, model, stream):
    """Two turns by the official SDK, which echoes its own objects. Gives the call and the text."""
    history = [{"role": "user", "content": "Weather?"}]
    asked = {"model": model, "tools": TOOLS[protocol]}
    with gateway.anthropic() if protocol == "messages" else gateway.openai() as client:

        def turn():
            if protocol == "chat":
                api, fields = client.chat.completions, asked | {"messages": history}
            elif protocol == "responses":
                api, fields = client.responses, asked | {"input": history}
            else:
                api, fields = client.messages, asked | {"messages": history, "max_tokens": 100}
            if not stream:
                return api.create(**fields)
            with api.stream(**fields) as events:
                final = {"chat": "completion", "responses": "response", "messages": "message"}
                return getattr(events, f"get_final_{final[protocol]}")()

        first = turn()
        if protocol == "chat":
            message = first.choices[0].message
            [call] = message.tool_calls
            history += [message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
            return json.loads(call.function.arguments), turn().choices[0].message.content
        if protocol == "responses":
            call = first.output[-1]
            result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
            history += [*first.output, result]
            return json.loads(call.arguments), turn().output_text
        call = first.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}
        history.append({"role": "assistant", "content": first.content})
        history.append({"role": "user", "content": [result]})
        return call.input, turn().content[0].text
