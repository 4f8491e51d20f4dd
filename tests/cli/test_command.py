import json
import subprocess
import sys
import unicodedata
from importlib import metadata
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from llmbay import ModelFacts, Secret, Usage
from llmbay_cli import echo_json, main, printable

ADDS = """
import click
def llmbay_commands():
    command = click.Command({leaf!r}, callback=lambda: click.echo({leaf!r} + " ran"))
    return [click.Group("shared", [command]), click.Command({own!r})]
"""


def test_help_imports_nothing_heavy(script):
    run = [sys.executable, "-X", "importtime", script, "--help"]
    result = subprocess.run(run, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"llmbay", "pydantic", "asyncio"}
    assert "new-plugin" in result.stdout


def test_python_dash_m_is_the_same_command():
    version = subprocess.check_output([sys.executable, "-m", "llmbay", "--version"], text=True)
    assert version == f"llmbay, version {metadata.version('llmbay-cli')}\n"


def test_groups_merge_and_a_broken_plugin_costs_only_its_own_commands(install, spawn):
    install("one", ADDS.format(leaf="first", own="only-one"))
    install("two", ADDS.format(leaf="second", own="only-two"))
    install("usurper", ADDS.format(leaf="third", own="ask"))
    install("broken", "raise RuntimeError('no luck')")
    install("misspelt", "def llmbay_command(): return []")
    listing, running = spawn("shared", "--help", text=True), spawn("shared", "second", text=True)

    assert listing.communicate()[0].split("Commands:")[1].split() == ["first", "second"]
    out, warnings = running.communicate()
    assert (running.returncode, out) == (0, "second ran\n")
    for reason in ("no luck", "does not define llmbay_commands", "'ask' exists already"):
        assert reason in warnings


def test_completion_offers_commands_and_models(llmbay):
    def offers(words):
        line = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
        return llmbay(env={"_LLMBAY_COMPLETE": "bash_complete", **line}).stdout.split()

    assert offers("llmbay new") == ["plain,new-plugin"]
    assert {offer.partition("/")[0] for offer in offers("llmbay ask -m dee")} == {"plain,deepseek"}
    for shell in ("bash", "zsh", "fish"):
        assert f"_LLMBAY_COMPLETE={shell}_complete" in llmbay("completion", shell).stdout


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Cf"])))
def test_printable_leaves_no_control_however_the_text_is_split(text):
    safe = printable(text)
    assert "".join(map(printable, text)) == safe
    assert not {unicodedata.category(c) for c in safe if c not in "\n\t"} & {"Cc", "Cs"}


def test_printable_leaves_ordinary_text_alone():
    text = "Año\t一 שלום 👩\u200d🔬\nend"
    assert printable(text) == text


def test_echo_json_is_exact_and_safe(capfd):
    text = "é\x1b\x9b\u202e\ud800"
    echo_json([text, Usage(1, 2), Path("a"), ModelFacts(schema=True), {"b"}])
    printed = capfd.readouterr().out

    same, usage, path, facts, members = json.loads(printed)
    assert (same, usage["output_tokens"], path, members) == (text, 2, "a", ["b"])
    assert facts["schema"] is True
    assert printable(printed) == printed


def test_the_demo_plays_whatever_the_user_has_set(spawn, scripted_server, llmbay_home, monkeypatch):
    (llmbay_home / "settings.yaml").write_text("not: [valid")
    Path(".env").write_text("LLMBAY_DEMO_KEY=from-the-folder\n")
    for name in ("HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, scripted_server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", "not a URL")
    monkeypatch.setenv("LLMBAY_DEMO_KEY", "the-users-own")
    process = spawn("demo", text=True)
    out, errors = process.communicate()

    assert (process.returncode, errors) == (0, "")
    assert "scripted" in out
    assert "new only the new key" in out
    assert not scripted_server.connections
    assert [path.name for path in llmbay_home.iterdir()] == ["settings.yaml"]


def test_the_demo_fails_when_its_claim_is_false(llmbay, monkeypatch):
    monkeypatch.setattr(Secret, "reveal", lambda key: "a-key-that-never-changes")
    result = llmbay("demo")
    assert result.exit_code == 1
    assert "did not happen: old saw only the old key" in result.stderr


def test_a_short_option_means_the_same_in_every_command(llmbay):
    def options(command):
        yield from (param.opts for param in command.params)
        for child in getattr(command, "commands", {}).values():
            yield from options(child)

    llmbay("--help")  # which loads the plugins' commands
    pairs = {tuple(sorted(names, key=len)) for names in options(main) if len(names) == 2}
    assert len(dict(pairs)) == len(pairs), sorted(pairs)
