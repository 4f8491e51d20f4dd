"""The terminal chat. Answers go to stdout, and everything else to stderr."""

import contextlib
import io
import re
import sys

import click

from llmbay import LLMError, ReasoningDelta, Restart, TextDelta
from llmbay_cli import printable
from llmbay_conversation import Conversation, StepFinished, ToolFinished

from ._log import describe_totals

_FENCE = '"""'
_HELP = f"""\
/model [ROUTE/ID [EFFORT]]  show the model, or change it
/retry                      take an interrupted or failed answer again
/undo                       take back the last message and its answer
/cost                       show the tokens and the cost so far
/exit                       leave, as does Ctrl-D
{_FENCE}                         start or end a message of several lines
Ctrl-C stops an answer. To send a line that looks like a command, put a space before it."""


class Chat:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._interactive = sys.stdin.isatty()
        self._in_line = False

    def run(self) -> None:
        if self._interactive:
            _enable_line_editing()
            self._greet()
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
        while True:
            try:
                if not self._handle(self._read()):
                    return
            except EOFError:
                self._in_line = self._interactive
                return self._end_line()
            except UnicodeDecodeError:
                raise click.ClickException("The input is not UTF-8. Convert it first.") from None
            except KeyboardInterrupt:
                if not self._interactive:
                    raise
                click.echo(err=True)
            except LLMError as error:
                if not self._interactive:  # later lines count on this answer
                    raise
                self._note(f"{error} [{error.code}]", fg="red")
                if self._conversation.unfinished:
                    self._note("/retry asks again, and /undo takes your message back.")

    def _greet(self) -> None:
        conversation = self._conversation
        where = f"Saved as {conversation.name!r}" if conversation.name else "Not saved"
        self._note(f"{conversation.model}. {where}. /help lists the commands.")
        if messages := conversation.messages:
            self._note(f"Resuming after {len(messages)} messages. The last ones:")
            for message in messages[-2:]:
                text = message.text
                self._note(f"{message.role}: {text[:500]}{'...' * (len(text) > 500)}")
        if conversation.unfinished:
            self._note("The last answer is unfinished. /retry asks again.")

    def _read(self) -> str:
        line = input("\n> " if self._interactive else "")
        if line.strip() != _FENCE:
            return line
        lines = []
        with contextlib.suppress(EOFError):
            while (line := input(". " if self._interactive else "")).strip() != _FENCE:
                lines.append(line)
        text = "\n".join(lines)
        return f" {text}" if text.startswith("/") else text

    def _handle(self, line: str) -> bool:
        """Act on what was typed, and say whether to go on."""
        conversation = self._conversation
        if not re.match(r"/[a-z]+(\s|$)", line):  # /etc/hosts starts a message
            if line.strip():
                self._answer(line)
            return True
        match line.split():
            case ["/exit" | "/quit"]:
                return False
            case ["/model"]:
                self._note(conversation.model or "No model is chosen.")
            case ["/model", model, *effort] if len(effort) < 2:
                conversation.select(model, reasoning_effort=effort[0] if effort else None)
                self._note(f"Now on {model}.")
            case ["/retry"] if conversation.unfinished:
                self._answer(None)
            case ["/retry"]:
                self._note("No answer is unfinished.")
            case ["/undo"]:
                conversation.undo()
                self._note("The last message and its answer are taken back.")
            case ["/cost"]:
                self._note(describe_totals(conversation.totals))
            case ["/help"]:
                self._note(_HELP)
            case _:
                self._note(f"That is not a command, and it was not sent.\n{_HELP}")
        return True

    def _answer(self, prompt: str | None) -> None:
        thinking = False
        try:
            # A person can disregard an answer that starts over, and a pipe cannot.
            with self._conversation.stream(prompt, restart=self._interactive) as turn:
                for event in turn:
                    if type(event) is TextDelta:
                        if thinking:
                            self._end_line()
                        thinking = False
                        self._write(event.text)
                    elif type(event) is ReasoningDelta and self._interactive:
                        thinking = True
                        self._write(event.text, aside=True)
                    elif type(event) is Restart:
                        self._note(f"{event.cause.message} Starting over.")
                    elif type(event) is StepFinished:  # a question may come next
                        self._end_line()
                    elif type(event) is ToolFinished:
                        outcome = event.result.text[:500] if event.result.is_error else "done"
                        click.echo(printable(f"[{event.call.name}: {outcome}]"), err=True)
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            self._in_line = True  # the terminal has echoed ^C
            self._note("Stopped.")
        finally:
            self._end_line()

    def _write(self, text: str, aside: bool = False) -> None:
        shown = printable(text)
        click.echo(click.style(shown, dim=True) if aside else shown, nl=False, err=aside)
        self._in_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._in_line:
            click.echo()
        self._in_line = False

    def _note(self, text: str, fg: str | None = None) -> None:
        self._end_line()
        click.secho(printable(text), err=True, fg=fg, dim=not fg)


def _enable_line_editing() -> None:
    with contextlib.suppress(ImportError):  # Windows has none, and its console edits lines itself
        import readline

        # Otherwise each line of a pasted text would be sent as a message of its own.
        if "libedit" not in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")
