import json
from pathlib import Path

from click.testing import CliRunner

from llmbay_tokens_cli import tokens


def run(*arguments, **how):
    return CliRunner().invoke(tokens, arguments, **how)


def test_files_are_counted_alone_and_as_a_prompt_for_each_model():
    Path("a.txt").write_text("hello")
    Path("b.txt").write_text("héllo", "utf-8-sig")
    result = run("a.txt", "b.txt", "-m", "openai/gpt-4o", "-m", "anthropic/claude", "--json")
    gpt, claude = json.loads(result.output)
    assert [file["tokens"] for file in gpt["files"]] == [5, 6]
    assert (gpt["tokens"], gpt["exact"], claude["exact"]) == (5 + 2 + 6 + 7, True, False)


def test_stdin_is_counted_with_no_model_set(byte_tokenizer):
    assert "estimate" in run(input="hello").output
    assert "5  -" in run("--tokenizer", byte_tokenizer(), input="hello").output


def test_text_in_another_encoding_is_refused():
    Path("wide.txt").write_text("hello", "utf-16-le")
    result = run("wide.txt")
    assert result.exit_code == 1
    assert "save it as UTF-8" in result.output


def test_a_task_is_counted(llmbay_home):
    settings = {"router": {"tasks": {"job": {"models": ["openai/gpt-4o", "openai/gpt-5.5"]}}}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    (report,) = json.loads(run("-m", "task/job", "--json", input="hello").output)
    assert (report["tokens"], report["exact"], report["files"][0]["exact"]) == (12, False, True)
