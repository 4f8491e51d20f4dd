"""The `llmbay serve` command."""

from __future__ import annotations

import click


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=4000, show_default=True, type=click.IntRange(1, 65535))
@click.option("--workers", default=1, show_default=True, type=click.IntRange(min=1))
def serve(host: str, port: int, workers: int) -> None:
    """Run a gateway for OpenAI and Anthropic clients.

    Clients show the key in LLMBAY_SERVE_KEY. If there is none, one is made, stored and shown.
    """
    import uvicorn

    _provide_key()
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    click.echo(f"Serving {address}/v1 to OpenAI clients, and {address} to Anthropic's.", err=True)
    uvicorn.run(
        "llmbay_serve:create_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and load balancers keep an idle connection, so that they close first.
        timeout_keep_alive=75,
    )


def _provide_key() -> None:
    import asyncio
    import secrets

    from llmbay import AsyncKernel
    from llmbay_credentials_local import Keys
    from llmbay_serve import KEY_NAME

    async def provide() -> None:
        async with AsyncKernel() as kernel:
            if await kernel.host.secret(KEY_NAME):
                return
            key, keys = f"sk-llmbay-{secrets.token_urlsafe(32)}", Keys(kernel)
            keys.set(KEY_NAME, key)
            click.echo(f"The gateway's key, stored as {KEY_NAME} in {keys.path}:\n{key}", err=True)

    asyncio.run(provide())


def llmbay_commands() -> list[click.Command]:
    return [serve]
