"""The root command: find the subcommand, and turn each expected failure into one line."""

import io
import logging
import sys
from functools import cached_property
from typing import Any

import click

lazy from llmbay import LLMError, PluginError, SettingsError

from ._ask import ask
from ._completion import completion
from ._listings import models, plugins
from ._plugins import Commands, load_commands
from ._scaffold import new_plugin
from ._status import status
from ._terminal import note, one_line
lazy from ._demo import run_demo

_INTERRUPTED = 130  # what a shell reports for SIGINT


@click.command()
def demo() -> None:
    """Watch an endpoint and its key change under a running program.

    It needs no key and no network: the two servers are scripted.
    """
    run_demo()


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "llmbay.calls":  # each command reports a failed call in its own way
            note(f"Warning: {record.getMessage()}")


class _Root(click.Group):
    @cached_property
    def loaded(self) -> Commands:
        return load_commands([ask, completion, demo, models, new_plugin, plugins, status])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal takes UTF-8
        ctx.obj, self.commands = self.loaded, self.loaded.by_name
        if not ctx.resilient_parsing:  # Warnings would garble a shell's completion.
            for name, reason in self.loaded.failed_plugins.items():
                note(f"Warning: The commands of plugin {name!r} did not load: {reason}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("llmbay"), _Warnings(logging.WARNING)
        log.addHandler(handler)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError, click.exceptions.Exit, click.UsageError:
            raise  # click ends quietly on a closed pipe, and follows a misuse with the usage
        except click.ClickException as error:
            safe = click.ClickException(one_line(error.format_message()))
            safe.exit_code = error.exit_code  # type: ignore[misc]
            raise safe from error
        except Exception as error:
            if isinstance(error, (LLMError, PluginError, SettingsError, OSError)):
                code = f" [{error.code}]" if isinstance(error, LLMError) else ""
                raise click.ClickException(one_line(f"{error}{code}")) from error
            raise
        finally:
            log.removeHandler(handler)


@click.group("llmbay", cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(None, "-V", "--version", package_name="llmbay-cli", prog_name="llmbay")
def main() -> None:
    """Ask language models, and look after the settings, keys and plugins that reach them."""
