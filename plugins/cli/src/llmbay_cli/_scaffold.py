"""`llmbay new-plugin`: write a package from the templates beside this file."""

import re
import shlex
from importlib import metadata
from pathlib import Path
from string import Template

import click

lazy from llmbay import Kernel, field_key

_TEMPLATES = Path(__file__).with_name("templates")
_TRY_IT = {
    "backend": 'llmbay ask -m $name/echo "Hello there"',
    "middleware": "llmbay plugins",
    "credentials": "llmbay plugins",
}


@click.command("new-plugin")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(list(_TRY_IT)),
    default="backend",
    show_default=True,
    help="What the plugin does.",
)
def new_plugin(name: str, kind: str) -> None:
    """Start a plugin: a working package with tests, in the folder NAME."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise click.BadParameter(
            "use up to 40 lower-case letters and digits, joined by - or _, such as my-gateway.",
            param_hint="NAME",
        )
    folder, snake = Path(name), name.replace("-", "_")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise click.ClickException(f"{folder} exists already. Move it, or choose another name.")
    _refuse_if_taken(name)
    words = {
        "name": name,
        "kind": kind,
        "distribution": f"llmbay-{name.replace('_', '-')}",
        "package": f"llmbay_{snake}",
        "Name": snake.title().replace("_", ""),
        "version": metadata.version("llmbay-kernel"),
    }
    words["try_it"] = Template(_TRY_IT[kind]).substitute(words)
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/llmbay_{snake}/__init__.py": f"{kind}.py",
        f"tests/test_{snake}.py": f"test_{kind}.py",
    }
    for target, source in files.items():
        template = Template((_TEMPLATES / f"{source}.template").read_text("utf-8"))
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        (folder / target).write_text(template.substitute(words), "utf-8")
    click.echo(f"Wrote {folder}/. The plugin is in src/llmbay_{snake}/__init__.py. Next:\n")
    click.echo(f"  pip install -e {shlex.quote(f'./{name}[test]')}")
    click.echo(f"  {words['try_it']}\n  pytest {name}")


def _refuse_if_taken(name: str) -> None:
    """A plugin with a taken name would replace a distribution, or stop kernels from starting."""
    with Kernel() as kernel:
        status = kernel.status()
        sections = [section.name for section in kernel.host.generation.sections]
    installed = (distribution.name for distribution in metadata.distributions())
    taken = {
        "a route": status.routes,
        "a settings section": ["model", *sections],
        "a middleware": [*status.chain["call"], *status.chain["attempt"]],
        "a plugin": [*status.plugins, *status.failed_plugins],
        "an llmbay package": [n[len("llmbay-") :] for n in installed if re.match("llmbay.", n)],
    }
    for what, names in taken.items():
        if field_key(name) in map(field_key, names):
            raise click.ClickException(f"{name!r} already names {what}. Choose another name.")
