"""settings.yaml as people type it."""

import traceback

import pytest

from llmbay import SettingsError

CLEAN = "echo:\n  base_url: https://a/v1\n  max_tokens: 5\n  reasoning_effort: none\n"


@pytest.fixture
def read(start, settings, save):
    def read(text):
        save(settings, text)
        return start().host.generation.routes["echo"].settings

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # a comment\n\n"),
        CLEAN.rstrip(),
        f"---\n{CLEAN}---\n",
        CLEAN + "  models:\nmodel:\n",
        CLEAN.replace("/v1", "/v1/"),
        CLEAN.replace("5", '"5"'),
        CLEAN.replace("none", "off"),
        CLEAN.replace("base_url", "baseURL").replace("max_tokens", "max-tokens"),
        CLEAN.replace("base_url: https://a/v1", "<<: {base_url: 'https://a/v1', max_tokens: 9}"),
        '{"echo": {"base_url": "https://a/v1", "max_tokens": 5, "reasoning_effort": "none"}}',
    ],
)
def test_ways_of_typing_mean_the_same(read, text):
    route = read(text)
    assert (route.base_url, route.max_tokens, route.reasoning_effort) == ("https://a/v1", 5, "none")


def test_names_and_text_are_taken_as_written(read):
    route = read(
        "echo:\n"
        "  models: {no: {tools: no}, 1.10: {}, 1.1: {}, 010: {max_output: 010}}\n"
        "  extra_headers: {a: 1.10, b: 010, c: no, d: 2024-10-21, e: 12:30}\n"
        "  extra_body: {a: 0.50, b: 1e-3, c: true, d: 'no', e: '7'}\n"
    )
    assert list(route.models) == ["no", "1.10", "1.1", "010"]
    assert (route.models["no"].tools, route.models["010"].max_output) == (False, 10)
    assert list(route.extra_headers.values()) == ["1.10", "010", "no", "2024-10-21", "12:30"]
    assert list(route.extra_body.values()) == [0.5, 0.001, True, "no", "7"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(400))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  temprature: 1\n", r"yaml:5: echo\.temprature: .*did you mean temperature"),
        (CLEAN + "  max_tokens: 6\n", "yaml:5: max_tokens is given twice, first on line 3"),
        (CLEAN + "  maxTokens: 6\n", "yaml:5: .*max_tokens is given twice"),
        ("echo:\n\tbase_url: https://a\n", "yaml:2: indented with a tab"),
        (CLEAN + "---\n" + CLEAN, "yaml:5: a second document"),
        (CLEAN.replace("url: ", "url:\xa0"), "yaml:2: a non-breaking space"),
        (f"```yaml\n{CLEAN}```\n", "yaml:1: a Markdown fence"),
        ("model=a/b\n", "expected lines of `name: value`"),
        ("model: !!python/name:os.getcwd\n", "yaml:1: tags are not supported"),
        ("echo: &self\n  models: *self\n", "yaml:2: .*no earlier anchor"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        pytest.param(BOMB, "counting what aliases repeat", id="alias bomb"),
        pytest.param(TOWER, "nested more than 50 deep", id="nested aliases"),
        pytest.param("a: " + "[" * 100_000, "nest", id="nested"),
        pytest.param("# filler\n" * 500_000, "larger than 4 MiB", id="oversized"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(SettingsError, match=message):
        read(text)


@pytest.mark.parametrize(
    "line", ["api_key: {}", "apiKeyEnv: {}", 'api_key: "{}', "api_key: {}: x", "api_key: *{}"]
)
def test_a_literal_key_is_refused_and_not_repeated(read, line):
    key = "sk-" + "0123456789"
    with pytest.raises(SettingsError, match=r"settings\.yaml:\d") as refusal:
        read(f"echo:\n  {line.format(key)}\n")
    assert key not in "".join(traceback.format_exception(refusal.value))


def test_a_folder_in_place_of_the_file_is_refused(start, settings):
    settings.mkdir()
    with pytest.raises(SettingsError, match="not a regular file"):
        start()


def test_a_section_without_its_plugin_gets_one_warning(start, settings, save, caplog):
    save(settings, "absent:\n  a: 1\n" + CLEAN)
    kernel = start()
    save(settings, "absent:\n  a: 1\n" + CLEAN.replace("5", "6"))
    kernel.reload()
    assert [record.message for record in caplog.records] == [
        f"{settings}:1: absent: ignored: no installed plugin has this section"
    ]
