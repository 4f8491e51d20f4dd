"""`llmbay keys` and `llmbay routes set`. A key comes from a prompt or stdin, never an argument."""

import sys
from collections.abc import Iterable, Sequence

import click

from llmbay_cli import echo_json, json_option, printable
lazy from llmbay_credentials_local import Keys, set_route

_LONGEST_KEY = 65_536
# Left to click, a key given as a further argument would be repeated in the complaint.
_catch_stray_key = {"allow_extra_args": True}
_for_url = click.option("--for", "for_url", metavar="URL", help="The key for this origin only.")
_keyring = click.option("--keyring", is_flag=True, help="Use the OS keyring, not credentials.yaml.")


def llmbay_commands() -> list[click.Command]:
    return [keys, routes]


def _refuse_stray_key() -> None:
    if click.get_current_context().args:
        raise click.UsageError(
            "A key on the command line ends up in the shell's history. Leave it out, and type it "
            "at the prompt or pipe it in."
        )


def _read_key(origins: Sequence[str]) -> str:
    if sys.stdin.isatty():
        prompt = f"Key for {' and '.join(origins)}" if origins else "Key"
        return str(click.prompt(printable(prompt), hide_input=True, err=True))
    piped = sys.stdin.buffer.read(_LONGEST_KEY + 1)
    if len(piped) > _LONGEST_KEY:
        raise click.ClickException("That is over 64 KiB, which is too long for a key.")
    return piped.decode(errors="replace")


def _say(done: str, notes: Iterable[str] = ()) -> None:
    click.echo(printable(done))
    for note in notes:
        click.echo(printable(note), err=True)


@click.group()
def keys() -> None:
    """Store, list and remove keys. Running programs follow at once."""


@keys.command("set", context_settings=_catch_stray_key)
@click.argument("name")
@_for_url
@_keyring
def set_key(name: str, for_url: str | None, keyring: bool) -> None:
    """Store the key NAME, from a hidden prompt or from stdin.

    It is bound to --for, or else to where the routes that name it point now.
    """
    _refuse_stray_key()
    store = Keys()
    # Asked once, so that the key goes where the prompt said even if a route moves meanwhile.
    origins = store.origins_for(name, for_url=for_url, keyring=keyring)
    notes = store.set(name, _read_key(origins), for_url=origins, keyring=keyring)
    scope = f"only for {' and '.join(origins)}" if origins else "for any route that names it"
    _say(f"Stored {name} in {'the keyring' if keyring else store.path}, {scope}.", notes)


@keys.command()
@click.argument("name")
@_for_url
@_keyring
def remove(name: str, for_url: str | None, keyring: bool) -> None:
    """Remove the key NAME."""
    notes = Keys().remove(name, for_url=for_url, keyring=keyring)
    _say(f"Removed {name}{' for that origin' if for_url else ''}.", notes)


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """Show the names of keys and where they come from, never their values."""
    found = Keys().list()
    if as_json:
        return echo_json(found)
    if not found:
        click.echo("There are no keys. Store one with `llmbay keys set NAME`.", err=True)
    width = max((len(key.name) for key in found), default=0)
    for key in found:
        facts = [f"{key.name:{width}}", key.source]
        if key.origins:
            facts.append(f"only for {', '.join(key.origins)}")
        if key.shadowed:
            facts.append("(shadowed)")
        elif key.routes:
            facts.append(f"used by {', '.join(key.routes)}")
        click.echo(printable("  ".join(facts)))


@click.group()
def routes() -> None:
    """Move routes, and see how one is chosen."""


@routes.command("set", context_settings=_catch_stray_key)
@click.argument("route")
@click.option("--base-url", required=True, metavar="URL", help="The new endpoint.")
@click.option("--key-stdin", is_flag=True, help="Read its key from stdin, not from a prompt.")
@click.option("--keep-key", is_flag=True, help="Take the present key to the new endpoint.")
@click.option("--no-key", is_flag=True, help="The new endpoint takes no key.")
@click.option("--provider", metavar="SECTION", help="Create the route, under this provider.")
def move(
    route: str, base_url: str, key_stdin: bool, keep_key: bool, no_key: bool, provider: str | None
) -> None:
    """Move ROUTE's endpoint and key as one step, in every running program."""
    _refuse_stray_key()
    chosen = key_stdin + keep_key + no_key
    if chosen > 1 or not (chosen or sys.stdin.isatty()):
        raise click.UsageError("Give one of --key-stdin, --keep-key and --no-key.")
    key = ... if keep_key else None if no_key else _read_key(())
    name = set_route(route, base_url, key, keep_key=keep_key, provider=provider)
    _say(f"Route {route} now goes to {base_url} with {f'the key {name}' if name else 'no key'}.")
