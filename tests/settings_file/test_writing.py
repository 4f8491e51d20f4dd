"""`llmbay config`, and `Config`."""

import json
import multiprocessing
import os
import signal
import stat

import jsonschema
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llmbay import Kernel, SettingsError
from llmbay_files import REMOVE, edit_yaml, edited, parse_yaml
from llmbay_settings_file import Config

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
forking = multiprocessing.get_context("fork")

TYPED = """\
# Our settings
model: deepseek/deepseek-flash   # the cheap one

deepseek:
    baseURL: 'https://a.example'  # moved in May
    stop:
      - END
    temperature: 0.50

# Be patient
retry: {max_retries: 010}
"""


@pytest.mark.parametrize("dress", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_change_keeps_comments_order_spelling_and_line_ends(llmbay, settings, dress):
    settings.write_bytes(dress(TYPED).encode())
    fields = ["deepseek.base_url", "https://b.example", "deepseek.maxTokens", "7"]
    assert llmbay("config", "set", *fields).exit_code == 0
    assert llmbay("config", "unset", "deepseek.stop").exit_code == 0
    wanted = TYPED.replace("a.example", "b.example").replace("    stop:\n      - END\n", "")
    assert settings.read_bytes().decode() == dress(
        wanted.replace("0.50\n", "0.50\n    max_tokens: 7\n")
    )


def test_removing_a_last_field_keeps_the_comment_on_the_next_section(settings):
    settings.write_text(TYPED)
    assert Config().unset("deepseek.temperature") == []
    assert settings.read_text() == TYPED.replace("    temperature: 0.50\n", "")


def test_removing_sections_keeps_the_comments_between_them(settings):
    settings.write_text(TYPED)
    Config().unset("model", "deepseek")
    default = "deepseek:\n    baseURL: https://api.deepseek.com\n"
    kept = "# Our settings\n\n\n# Be patient\nretry: {max_retries: 010}\n"
    assert settings.read_text().replace("  ", "") == (kept + default).replace("  ", "")


def test_get_path_and_unset(llmbay, settings):
    settings.write_text(TYPED)
    assert llmbay("config", "path").stdout == f"{settings}\n"
    assert llmbay("config", "get", "deepseek.base-url").stdout == "https://a.example\n"
    assert json.loads(llmbay("config", "get", "retry").stdout) == {"max_retries": 10}
    assert json.loads(llmbay("config", "get").stdout)["deepseek"]["stop"] == ["END"]
    assert llmbay("config", "get", "deepseek.seed").exit_code == 1
    assert "not in the settings" in llmbay("config", "unset", "deepseek.seed").stderr
    assert settings.read_text() == TYPED


def test_get_does_not_print_a_password_or_a_key(llmbay, settings):
    settings.write_text("absent: {url: 'redis://:hush@a/0?password=hush', apiKey: hush}\n")
    assert llmbay("config", "get", "absent.url").stdout == "redis://***@a/0?password=***\n"
    assert "hush" not in llmbay("config", "get").output


def test_a_change_is_live_in_this_process_on_return(start, echo, tmp_path):
    config = Config(kernel := start(home=tmp_path / "new" / "home"))
    config.set("model", "echo/m")
    assert kernel.status().model == "echo/m"
    config.unset("model")  # the last thing in the file, which must not then look emptied
    assert kernel.status().model is None


def test_names_keep_their_dots_and_their_exact_spelling():
    config = Config()
    config.update(
        {
            "openai.routes.my-gw.base_url": "https://a",
            "openai.routes.my_gw.base_url": "https://b",
            "openai.models.gpt-4.max_output": 4,
            "openai.models.gpt-4.1.max_output": 41,
            "openai.routes.my-gw.retry.maxRetries": 2,
            ("openai", "extra_body", "a.b"): "off",
        }
    )
    assert config.get("openai") == {
        "routes": {
            "my-gw": {"base_url": "https://a", "retry": {"max_retries": 2}},
            "my_gw": {"base_url": "https://b"},
        },
        "models": {"gpt-4": {"max_output": 4}, "gpt-4.1": {"max_output": 41}},
        "extra_body": {"a.b": "off"},
    }


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("retry.max_retries", "-1", "greater than or equal to 0"),
        ("retry.max_retrys", "1", "did you mean max_retries"),
        ("retyr.max_retries", "1", "did you mean retry"),
        ("absent.field", "1", "absent: unknown"),
        ("deepseek.absent.field", "1", "absent: unknown"),
        ("openai.routes.new.api", "chat", "needs its own base_url"),
        ("openai.routes.deepseek.base_url", "https://a", "claimed by both"),
        ("deepseek.api_key", "sk-0123456789", "a key does not belong"),
    ],
)
def test_an_invalid_value_leaves_the_file_untouched(llmbay, settings, field, value, message):
    settings.write_text(TYPED)
    result = llmbay("config", "set", field, value)
    assert (result.exit_code, settings.read_text()) == (1, TYPED)
    assert message in result.stderr
    assert "sk-0123" not in result.output


def test_an_invalid_file_is_mended_one_fault_at_a_time(llmbay, settings):
    settings.write_text(
        "stray: 1\n"
        "retry: {max_retries: many, maxRetries: 2, max_dely: 3}\n"
        "deepseek: {api_key: sk-0123456789}\n"
    )
    assert "sk-0123" not in llmbay("config", "get", "deepseek").output
    assert llmbay("config", "set", "retry.deadline", "soon").exit_code == 1  # hidden by the others
    for command in ("unset stray", "set retry.max_retries 4", "unset retry.max_dely"):
        result = llmbay("config", *command.split())
        assert (result.exit_code, "still to be mended" in result.stderr) == (0, True)
    assert llmbay("config", "unset", "deepseek.apiKey").output == ""
    assert Config().get() == {"retry": {"max_retries": 4}, "deepseek": {}}


def test_a_change_does_not_leak_through_an_alias(settings):
    text = "deepseek:\n  retry: &both {max_retries: 1}\nopenai:\n  retry: *both\n"
    settings.write_text(text)
    with pytest.raises(SettingsError, match="alias"):
        Config().set("openai.retry.max_retries", 2)
    assert settings.read_text() == text


def test_a_link_and_the_files_mode_survive(settings, tmp_path):
    real = tmp_path / "dotfiles.yaml"
    real.write_text("model: a/b\n")
    real.chmod(0o640)
    settings.symlink_to(real)
    Config().set("model", "c/d")
    assert settings.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("model: c/d\n", 0o640)


def test_what_an_editor_saves_during_a_write_is_kept(settings, save):
    save(settings, "model: a/b\n")

    def editor(old_text):
        if "a/b" in old_text:
            save(settings, "model: c/d\n")

    Config().update({"retry.max_retries": 1}, before_saving=editor)
    assert Config().get() == {"model": "c/d", "retry": {"max_retries": 1}}


def test_eight_processes_lose_none_of_each_others_fields(echo):
    config = Config(Kernel(plugins=[echo], discover=False))
    config.set("echo.seed", 1)  # so that the children inherit the imports

    def write(writer):
        for number in range(25):
            config.set(f"echo.extra_body.w{writer}n{number}", number)

    writers = [forking.Process(target=write, args=(writer,)) for writer in range(8)]
    for process in writers:
        process.start()
    for process in writers:
        process.join()
    wanted = {f"w{writer}n{number}": number for writer in range(8) for number in range(25)}
    assert config.get("echo.extra_body") == wanted


@pytest.mark.parametrize(("flushes", "survivor"), [(0, "a/old"), (1, "a/new")])
def test_kill_9_during_a_write_leaves_a_whole_file_and_no_lock(start, settings, flushes, survivor):
    settings.write_text("model: a/old\n")
    config = Config(start())

    def die_while_writing():
        steps = [lambda: None] * flushes + [lambda: os.kill(os.getpid(), signal.SIGKILL)]
        os.fsync = lambda descriptor: steps.pop(0)()
        config.set("model", "a/new")

    process = forking.Process(target=die_while_writing)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert settings.read_text() == f"model: {survivor}\n"
    config.set("model", "a/next")
    assert settings.read_text() == "model: a/next\n"
    assert not list(settings.parent.glob("*draft"))


def test_the_schema_takes_what_works_and_flags_a_typo(llmbay):
    schema = json.loads(llmbay("config", "schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    route = {"base_url": "https://a", "retry": {"deadline": 9}, "models": {"m": {"tools": True}}}
    jsonschema.validate({"model": "a/b", "retry": None, "openai": {"routes": {"r": route}}}, schema)
    for wrong in ({"base_ulr": "https://a"}, {"retry": {"deadline": []}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"openai": {"routes": {"r": wrong}}}, schema)


words = st.text(max_size=8) | st.sampled_from(["no", "010", "1.10", "~", "a: b", "# c", "<<x", "-"])
scalars = words | st.none() | st.booleans() | st.integers() | st.floats(-1e6, 1e6, width=32)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(words, v), max_leaves=5)


@given(name=words, value=values)
def test_any_value_reads_back_and_removing_it_restores_the_text(name, value):
    path = "deepseek", f"x{name}"
    text = edit_yaml(TYPED, "file", {path: value})
    assert parse_yaml(text, "file").data["deepseek"][path[1]] == value
    assert edit_yaml(text, "file", {path: REMOVE}) == TYPED


@pytest.mark.parametrize(
    ("before", "path", "value", "after"),
    [
        ("a: {b: 1}  # c\n", "a.d", "x, y", 'a: {b: 1, d: "x, y"}  # c\n'),
        ("a: {b: 1, c: 2}\n", "a.b", REMOVE, "a: {c: 2}\n"),
        ('{\n  "a": 1\n}\n', "b.c", "x", '{\n  "a": 1,\n  "b": {"c": "x"}\n}\n'),
        ('{\n  "a": 1,\n  "b": 2\n}\n', "b", REMOVE, '{\n  "a": 1\n}\n'),
        ("a: |  # c\n  é\n\n# d\nb: 1\n", "a", "no", 'a: "no"  # c\n\n# d\nb: 1\n'),
        ("a: &x  # c\n  b: 1\n", "a.b", REMOVE, "a: &x {}  # c\n"),
        ("a: {}  # c\n", "a.b", 1, "a:  # c\n  b: 1\n"),
        ("a:  # c\n", "a", [1], "a: [1]  # c\n"),
        ("a: &x {b: 1}\nc:\n  <<: *x\n", "c.b", 2, "a: &x {b: 1}\nc:\n  <<: *x\n  b: 2\n"),
        ("# c\n---\n", "a", 1, "# c\n---\na: 1\n"),
        ("# c\n{}\n", "a", 1, "# c\na: 1\n"),
    ],
)
def test_an_edit_follows_the_style_around_it(before, path, value, after):
    assert edit_yaml(before, "file", {tuple(path.split(".")): value}) == after


STYLES = [
    "a:\n  a: é😀  # e\n  b:\n  - 1\n  - c: 2\n\n# kept\nb: >\n  folded\n\nc:\n",
    "\ufeff# kept\r\n---\r\na: &unused\r\n    b: |+\r\n      x\r\n\r\nb: 'two\r\n  lines'",
    "# kept\na: {a: , b: {c: [1, 2]}, c}\nb: {\n  a: 1,  # e\n  b: 2,\n}\n",
    '# kept\n{\n  "a": {"a":1,"b":{}},\n  "b": [\n    1\n  ]\n}\n',
]
paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(tuple)


@seed(1)
@given(text=st.sampled_from(STYLES), steps=st.lists(st.tuples(paths, values), max_size=5))
def test_any_edits_in_any_style_are_made_and_keep_the_comments(text, steps):
    for path, value in [*steps, *((path, REMOVE) for path, _ in reversed(steps))]:
        data = parse_yaml(text, "file").data
        try:
            wanted = edited(data, {path: value})
        except KeyError:  # A later step has replaced its heading.
            continue
        text = edit_yaml(text, "file", {path: value})
        assert parse_yaml(text, "file").data == wanted
        assert "# kept" in text
