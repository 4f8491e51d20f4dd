"""`llmbay demo`: move a route while one answer streams and another waits to retry.

The kernel, the file watchers and the HTTP stack are the real ones; only the servers are scripted.
Each step is checked against what the servers saw before it is printed.
"""

import contextlib
import json
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util
from pathlib import Path

import click

from llmbay import Kernel, Record
lazy from llmbay_testing import ScriptedServer

_PLUGINS = ("credentials_local", "llm_openai", "llm_retry", "settings_file")
_USER_VARIABLES = re.compile(r"(?i).*_(API_KEY|BASE_URL|API_BASE|PROXY)|LLMBAY_.*")
_KEY_NAME, _OLD_KEY, _NEW_KEY = "LLMBAY_DEMO_KEY", "old-demo-key", "new-demo-key"
_RETRY_AFTER = 60  # seconds
_TIMEOUT = 5  # seconds for anything that should happen at once


def run_demo() -> None:
    needed = [entry for entry in metadata.entry_points(group="llmbay") if entry.name in _PLUGINS]
    missing = sorted({*_PLUGINS} - {entry.name for entry in needed})
    if util.find_spec("llmbay_testing") is None:
        missing.append("testing")
    if missing:
        raise click.ClickException(
            f"The demo needs plugins that are not installed: {', '.join(missing)}. "
            "Run `pip install .` in your llmbay clone."
        )

    with (
        _isolated_home() as home,
        ScriptedServer() as old,
        ScriptedServer() as new,
    ):
        click.echo("Two scripted servers on loopback stand in for providers; no model is asked.")
        click.echo(f"The kernel, its file watchers and HTTP are real.\n\n  old  {old.url}")
        click.echo(f"  new  {new.url}\n")
        _save_keys(home, {old.url: _OLD_KEY})
        _save_settings(home, old.url)
        records = _Records()
        plugins = [records, *(entry.load() for entry in needed)]
        with Kernel(plugins=plugins, discover=False, home=home) as kernel:
            _run_steps(kernel, records, old, new)


def _run_steps(kernel: Kernel, records: _Records, old: ScriptedServer, new: ScriptedServer) -> None:
    home = kernel.host.home
    old.answers("The capital ", "of Peru ", "is Lima.", hold_after=1)
    old.fails(429, "Rate limit reached.", headers={"retry-after": str(_RETRY_AFTER)})
    new.answers("Quito.").answers("Bogota.").answers("Santiago.")

    with kernel.stream("Capital of Peru?") as stream, ThreadPoolExecutor(1) as pool:
        pieces = stream.text()
        first = next(pieces)
        _confirm(len(old.requests) == 1, f"1. An answer is streaming from old: {first!r}...")

        # This call streams so that this thread can stop it if the demo is interrupted.
        with kernel.stream("And Ecuador?") as second:
            retried = pool.submit(lambda: "".join(second.text()))
            _confirm(
                records.wait_for("retry") and len(old.requests) == 2,
                f"2. old answers a second request with 429, so it waits {_RETRY_AFTER} s to retry.",
            )
            click.echo("3. The operator saves a new key and a new base_url. Nothing restarts.")
            saved = time.monotonic()
            _save_keys(home, {old.url: _OLD_KEY, new.url: _NEW_KEY})
            _save_settings(home, new.url)
            answer = ""
            with contextlib.suppress(TimeoutError):
                answer = retried.result(_TIMEOUT)
            _confirm(
                answer == "Quito.",
                f"4. The waiting retry goes to new, {time.monotonic() - saved:.2f} s after the "
                f"save: {answer!r}",
            )

        old.release()
        answer = first + "".join(pieces)
        _confirm(answer.endswith("Lima."), f"5. The first answer finishes on old: {answer!r}")

    answer = kernel.complete("And Colombia?").text
    _confirm(answer == "Bogota.", f"6. The next request goes to new: {answer!r}")

    _save_settings(home, old.url, field="base_ulr")
    refused, answer = records.wait_for("refused"), kernel.complete("And Chile?").text
    _confirm(
        refused and answer == "Santiago.",
        f"7. An edit with a typo is refused, and new still answers: {answer!r}",
    )
    for reason in kernel.status().refused.values():
        click.echo(f"   {reason.replace(f'{home}{os.sep}', '')}")

    keys = [[request.key for request in server.requests] for server in (old, new)]
    _confirm(
        keys == [[_OLD_KEY] * 2, [_NEW_KEY] * 3],
        "\nold saw only the old key (2 requests), and new only the new key (3 requests).",
    )


def _confirm(holds: bool, claim: str) -> None:
    if not holds:
        raise click.ClickException(f"The demo failed, because this did not happen: {claim}")
    click.echo(claim)


class _Records:
    """A plugin that lets the demo wait for the kernel's records."""

    def __init__(self) -> None:
        self._kinds = {"retry": threading.Event(), "refused": threading.Event()}

    def llmbay_record(self, record: Record) -> None:
        if record.kind in self._kinds:
            self._kinds[record.kind].set()

    def wait_for(self, kind: str) -> bool:
        return self._kinds[kind].wait(_TIMEOUT)


@contextlib.contextmanager
def _isolated_home() -> Iterator[Path]:
    """A temporary home and working folder, without the user's keys, endpoints or proxies."""
    with contextlib.ExitStack() as undo:
        home = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="llmbay-demo-")))
        undo.enter_context(contextlib.chdir(home))  # A .env in the user's folder may hold keys.
        for name in filter(_USER_VARIABLES.fullmatch, list(os.environ)):
            undo.callback(os.environ.update, {name: os.environ.pop(name)})
        os.environ["no_proxy"] = "*"  # macOS and Windows also have proxies outside the environment
        undo.callback(os.environ.pop, "no_proxy")
        logging.disable(logging.WARNING)  # The demo prints the refusal itself.
        undo.callback(logging.disable, logging.NOTSET)
        yield home


def _save_settings(home: Path, url: str, field: str = "base_url") -> None:
    _save(
        home / "settings.yaml",
        f"model: demo/scripted\nopenai:\n  routes:\n    demo:\n      {field}: {url}/v1\n"
        f"      api_key_env: {_KEY_NAME}\n",
    )


def _save_keys(home: Path, by_origin: dict[str, str]) -> None:
    _save(home / "credentials.yaml", f"{_KEY_NAME}: {json.dumps(by_origin)}\n")


def _save(path: Path, text: str) -> None:
    """Write a temporary file and rename it, so that no reader sees half of the text."""
    draft = path.with_suffix(".draft")
    draft.touch(0o600)
    draft.write_text(text, "utf-8")
    draft.replace(path)
