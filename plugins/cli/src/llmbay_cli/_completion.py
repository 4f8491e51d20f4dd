"""`llmbay completion`, and the completion of model names."""

import click
lazy from click.shell_completion import shell_complete

lazy from llmbay import Kernel, PluginError, SettingsError


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes llmbay in a shell. Bash must be 4.4 or later.

    \b
        bash  eval "$(llmbay completion bash)"   in ~/.bashrc
        zsh   eval "$(llmbay completion zsh)"    in ~/.zshrc
        fish  llmbay completion fish | source    in config.fish
    """
    shell_complete(ctx.find_root().command, {}, "llmbay", "_LLMBAY_COMPLETE", f"{shell}_source")


def complete_model(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    try:
        with Kernel() as kernel:
            names = [info.model for info in kernel.models(ask=False)]
    except PluginError, SettingsError:  # the command itself will say what is wrong
        return []
    return [name for name in names if name.startswith(typed)]
