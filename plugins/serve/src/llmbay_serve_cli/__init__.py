"""The `llmbay serve` command."""

import contextlib
import gc
import sys
lazy import asyncio
lazy import os
lazy import resource
lazy import secrets

import click
lazy import uvicorn

lazy from llmbay import AsyncKernel
lazy from llmbay_credentials_local import Keys
lazy from llmbay_serve import ADMIN_KEY_NAME, KEY_NAME, create_app

lazy from ._connection import Connection

# Seconds. Clients and load balancers keep an idle connection for less, so that they close first.
_LONGEST_IDLE = 75
_MOST_OPEN_FILES = 65_536


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", default=4000, show_default=True, type=click.IntRange(1, 65535), help="The port."
)
@click.option(
    "--workers", default=1, show_default=True, type=click.IntRange(min=1), help="Processes to run."
)
@click.option("--admin", is_flag=True, help="Turn the Models page on, and print a link to it.")
def serve(host: str, port: int, workers: int, admin: bool) -> None:
    """Run a gateway for OpenAI and Anthropic clients.

    Clients show the key in LLMBAY_SERVE_KEY. If there is none, one is made, stored and shown.
    """
    _collect_garbage_rarely()
    _allow_many_connections()
    _provide_key()
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    click.echo(f"Serving {address}/v1 to OpenAI clients, and {address} to Anthropic's.", err=True)
    if admin:
        _open_models_page(address)
    uvicorn.run(
        "llmbay_serve_cli:_worker_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        http=Connection,
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_LONGEST_IDLE,
    )


def _worker_app() -> object:
    _collect_garbage_rarely()
    return create_app()


def _collect_garbage_rarely() -> None:
    """At Python's usual pace, the objects of streams in flight are searched again and again."""
    gc.set_threshold(20_000)


def _allow_many_connections() -> None:
    """A stream takes two sockets, and most shells start a program with room for 1,024 files."""
    if sys.platform != "win32":
        usual, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # macOS has a further limit of its own.
            wanted = max(usual, min(allowed, _MOST_OPEN_FILES))
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, allowed))


def _provide_key() -> None:
    async def provide() -> None:
        async with AsyncKernel() as kernel:
            if await kernel.host.secret(KEY_NAME):
                return
            key, keys = f"sk-llmbay-{secrets.token_urlsafe(32)}", Keys(kernel)
            keys.set(KEY_NAME, key)
            click.echo(f"The gateway's key, stored as {KEY_NAME} in {keys.path}:\n{key}", err=True)

    asyncio.run(provide())


def _open_models_page(address: str) -> None:
    """Workers inherit the key. In the link it follows a `#`, which no browser sends to a server."""
    key = os.environ[ADMIN_KEY_NAME] = secrets.token_urlsafe(32)
    address = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    click.echo(f"The Models page, for this run: {address}/#key={key}", err=True)


def llmbay_commands() -> list[click.Command]:
    return [serve]
