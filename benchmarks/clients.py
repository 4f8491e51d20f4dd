"""One call through each library, in the cheapest way that its documentation shows.

A client is `client(urls) -> prepare`, where `prepare(job)` gives a function that makes the call
and yields its text: each delta, the whole answer, the arguments of its tool call, or a
description of its vectors.
"""

import functools
import json
import os
import tempfile
from pathlib import Path

from dialects import request_fields
from shapes import describe_vectors, passages


@functools.cache
def _table_type():
    import pydantic

    row = pydantic.create_model("Row", name=(str, ...), size=(int, ...))
    return pydantic.create_model("Table", rows=(list[row], ...))


def _llmbay(urls, kernel_name):
    """The default plugins, a watched settings file and a key from the environment."""
    home = Path(tempfile.mkdtemp())
    settings = {section: {"routes": {}} for section in ("openai", "anthropic", "gemini")}
    for scheme in ("http", "https"):
        route = {"base_url": f"{urls[scheme]}/v1", "api_key_env": "BENCH_KEY"}
        for section in ("anthropic", "gemini"):
            settings[section]["routes"][f"{section}-{scheme}"] = route
        for api in ("chat", "responses"):
            settings["openai"]["routes"][f"{api}-{scheme}"] = route | {"api": api}
    (home / "settings.yaml").write_text(json.dumps(settings))
    os.environ.update(LLMBAY_HOME=str(home), BENCH_KEY="k")
    import llmbay

    def arguments(job):
        model = f"{job.protocol}-{job.scheme}/{job.model}"
        if job.kind == "vectors":
            return {"model": model, "texts": passages(job.deltas)}
        given = {"messages": job.messages, "tools": job.tools}
        if job.as_dicts and job.protocol in ("responses", "anthropic"):  # as their SDKs get them
            own = request_fields(job.protocol, job.messages, [])
            given["messages"] = own.get("input") or own["messages"]
        elif not job.as_dicts:
            given = {
                "messages": llmbay.to_messages(job.messages),
                "tools": llmbay.to_tools(job.tools),
            }
        output = _table_type() if job.kind == "json" else None
        return given | {"model": model, "output": output}

    return getattr(llmbay, kernel_name)(), arguments


def _outcome(reply):
    return json.dumps(reply.tool_calls[0].arguments) if reply.tool_calls else reply.text


def llmbay_async(urls):
    kernel, arguments = _llmbay(urls, "AsyncKernel")

    async def call(job, given):
        if job.kind == "text" and job.streamed:
            async with kernel.stream(**given) as stream:
                async for text in stream.text():
                    yield text
        elif job.streamed:
            async with kernel.stream(**given) as stream:
                async for _ in stream:
                    pass
            yield _outcome(stream.reply)
        elif job.kind == "vectors":
            yield "".join(describe_vectors((await kernel.embed(**given)).vectors))
        else:
            yield _outcome(await kernel.complete(**given))

    return lambda job: functools.partial(call, job, arguments(job))


def llmbay_sync(urls):
    kernel, arguments = _llmbay(urls, "Kernel")

    def call(job, given):
        if job.kind == "text" and job.streamed:
            with kernel.stream(**given) as stream:
                yield from stream.text()
        elif job.streamed:
            with kernel.stream(**given) as stream:
                for _ in stream:
                    pass
            yield _outcome(stream.reply)
        elif job.kind == "vectors":
            yield "".join(describe_vectors(kernel.embed(**given).vectors))
        else:
            yield _outcome(kernel.complete(**given))

    return lambda job: functools.partial(call, job, arguments(job))


def _sdk_outcome(job, reply):
    if job.kind == "vectors":
        return "".join(describe_vectors(item.embedding for item in reply.data))
    match job.protocol:
        case "responses":
            return reply.output_text
        case "anthropic":
            return reply.content[0].text
        case "gemini":
            return reply.text
    return reply.choices[0].message.content


def _sdk(urls, prefix, aiohttp):
    """For each job: the SDK's method with its arguments, and how to find text in an event."""

    @functools.cache
    def client(vendor, scheme):
        module = __import__(vendor.lower())
        transport = {"http_client": module.DefaultAioHttpClient()} if aiohttp else {}
        base_url = urls[scheme] + ("/v1" if vendor == "OpenAI" else "")
        return getattr(module, prefix + vendor)(base_url=base_url, api_key="k", **transport)

    @functools.cache
    def google(scheme):
        """Its async client takes aiohttp by itself, where that is installed."""
        from google import genai

        return genai.Client(api_key="k", http_options={"base_url": urls[scheme]})

    def gemini(job, fields):
        from google.genai import types

        models = (google(job.scheme).aio if prefix else google(job.scheme)).models
        create = models.generate_content_stream if job.streamed else models.generate_content
        contents = [types.Content.model_validate(content) for content in fields["contents"]]
        config = types.GenerateContentConfig(
            tools=fields.get("tools"), automatic_function_calling={"disable": True}
        )
        return functools.partial(create, model=job.model, contents=contents, config=config)

    def chat_text(chunk):
        if chunk.choices:
            delta = chunk.choices[0].delta
            return delta.tool_calls[0].function.arguments if delta.tool_calls else delta.content

    def method(job):
        fields = request_fields(job.protocol, job.messages, job.tools)
        if job.protocol == "gemini":
            return gemini(job, fields), lambda chunk: chunk.text
        given = {"model": job.model} | ({"stream": True} if job.streamed else {})
        if job.protocol == "anthropic":
            create = client("Anthropic", job.scheme).messages.create
            call = functools.partial(create, **fields, **given)
            return call, lambda event: event.type == "content_block_delta" and event.delta.text
        openai = client("OpenAI", job.scheme)
        if job.kind == "vectors":
            texts = passages(job.deltas)
            return functools.partial(openai.embeddings.create, input=texts, **given), None
        if job.protocol == "responses":
            call = functools.partial(openai.responses.create, **fields, **given)
            return call, lambda event: event.type == "response.output_text.delta" and event.delta
        create = openai.chat.completions.create
        if job.kind == "json":
            create = functools.partial(openai.chat.completions.parse, response_format=_table_type())
        return functools.partial(create, **fields, **given), chat_text

    return method


def sdk_async(urls, aiohttp=False):
    method = _sdk(urls, "Async", aiohttp)

    async def call(job, create, text_of):
        if not job.streamed:
            yield _sdk_outcome(job, await create())
            return
        async for event in await create():
            if text := text_of(event):
                yield text

    return lambda job: functools.partial(call, job, *method(job))


def sdk_aiohttp_async(urls):
    return sdk_async(urls, aiohttp=True)


def sdk_sync(urls):
    method = _sdk(urls, "", aiohttp=False)

    def call(job, create, text_of):
        if job.streamed:
            yield from filter(None, map(text_of, create()))
        else:
            yield _sdk_outcome(job, create())

    return lambda job: functools.partial(call, job, *method(job))


def transport_async(urls):
    """Not a peer: llmbay's transport and JSON parser alone, with no checks and no features."""
    import aiohttp
    import msgspec

    @functools.cache  # a session needs a running loop
    def session():
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def call(job):
        body = {"model": job.model, "stream": True, "messages": job.messages, "tools": job.tools}
        url = f"{urls['http']}/v1/chat/completions"
        response, rest = await session().post(url, data=msgspec.json.encode(body)), b""
        async for data in response.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            for event in events:
                for choice in msgspec.json.decode(event[6:])["choices"] if b"{" in event else ():
                    if text := choice["delta"].get("content"):
                        yield text

    return lambda job: functools.partial(call, job)
