import pickle

import pytest

from llmbay import (
    Document,
    Image,
    LLMError,
    Message,
    Opaque,
    Problem,
    ProviderState,
    Reasoning,
    Text,
    ToolCall,
    dump_messages,
    load_messages,
    to_messages,
)

STATE = ProviderState("p", '{"signature":"s"}')
CALL = ToolCall("a", "f", '{"x": 1}', checked='{"x":1,"y":2}', state=STATE)
HISTORY = [
    Message.system("Be brief."),
    Message.user(
        "See", Image("data:image/png;base64,AAAA"), Document("https://example.com/a", "a.pdf")
    ),
    Message(
        "assistant",
        (
            Reasoning("Hm.", STATE),
            Opaque(STATE),
            Text("满"),
            CALL,
            ToolCall("b", "f", "{", Problem("not_json", "No.")),
        ),
        model="r/m",
        interrupted=True,
    ),
    Message.tool_result(CALL, "Oops", is_error=True),
]
FORMAT_1 = (
    '{"format":1,"messages":[{"role":"system","blocks":[{"type":"text","text":"Be brief."}]},'
    '{"role":"user","blocks":[{"type":"text","text":"See"},'
    '{"type":"image","url":"data:image/png;base64,AAAA"},'
    '{"type":"document","url":"https://example.com/a","name":"a.pdf"}]},'
    '{"role":"assistant","blocks":[{"type":"reasoning","text":"Hm.","state":S},'
    '{"type":"opaque","state":S},{"type":"text","text":"满"},'
    r'{"type":"tool_call","id":"a","name":"f","raw":"{\"x\": 1}",'
    r'"checked":"{\"x\":1,\"y\":2}","state":S},'
    '{"type":"tool_call","id":"b","name":"f","raw":"{",'
    '"error":{"kind":"not_json","message":"No.","field":""}}],"model":"r/m","interrupted":true},'
    '{"role":"tool","blocks":[{"type":"tool_result","call_id":"a",'
    '"content":[{"type":"text","text":"Oops"}],"is_error":true}]}]}'
).replace(":S", r':{"protocol":"p","data":"{\"signature\":\"s\"}"}')


def test_format_1_is_written_and_read_whole():
    assert dump_messages(HISTORY) == FORMAT_1
    assert load_messages(FORMAT_1) == HISTORY


def test_one_message_survives_json_and_pickle():
    assert [Message.from_json(message.to_json()) for message in HISTORY] == HISTORY
    assert pickle.loads(pickle.dumps(HISTORY)) == HISTORY


@pytest.mark.parametrize(
    ("text", "advice"),
    [('{"format":2,"messages":7}', "Upgrade"), ('[{"role":"user"}]', "to_messages")],
)
def test_other_json_is_refused_with_advice(text, advice):
    with pytest.raises(LLMError, match=advice):
        load_messages(text)


def test_a_message_cannot_be_changed():
    with pytest.raises(AttributeError):
        HISTORY[0].role = "user"
    CALL.arguments["x"] = 5
    assert CALL.arguments == {"x": 1, "y": 2}


def test_openai_dicts_become_messages():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}
    assert to_messages(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "See"}, image]},
            {
                "role": "assistant",
                "content": None,
                "reasoning_content": "Hm.",
                "tool_calls": [call],
                "audio": None,
            },
            {"role": "tool", "tool_call_id": "a", "name": "f", "content": "ok"},
        ]
    ) == [
        Message.system("Be brief."),
        Message.user("See", Image("https://example.com/a.png")),
        Message.assistant(Reasoning("Hm."), ToolCall("a", "f")),
        Message.tool_result("a", "ok"),
    ]


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (7, "int"),
        ({"content": "Hi"}, "'role'"),
        ({"role": "robot", "content": "Hi"}, "not a role"),
        ({"role": "user", "content": "Hi", "contents": "Hi"}, "'contents' would not be sent"),
        ({"role": "user", "content": [{"type": "input_audio"}]}, "input_audio"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": "/etc/passwd"}]}, "URL"),
        ({"role": "tool", "tool_call_id": "a", "content": {"degrees": 20}}, "json.dumps"),
        ({"role": "user", "content": [{"text": "Hi", "cache_control": {}}]}, "cache_control"),
        ({"role": "tool", "tool_call_id": "a", "content": 0}, "json.dumps"),
        ({"role": "tool", "content": "ok"}, "tool_call_id"),
    ],
)
def test_input_that_would_be_lost_is_refused_with_its_position(message, named):
    with pytest.raises(LLMError, match=rf"messages\[1\].*{named}"):
        to_messages(["Hi", message])


def test_a_history_of_dicts_is_converted_once_and_again_when_edited(kernel):
    history = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    first = to_messages(history, kernel.host)
    history[1]["content"] = "Hello"
    second = to_messages(history, kernel.host)
    assert (second[0] is first[0], second[1].text) == (True, "Hello")


def test_remembered_conversions_do_not_grow_without_bound(kernel):
    def convert(text):
        return to_messages(["Hi", "Hi", {"role": "user", "content": text}], kernel.host)[-1]

    early = convert("Early")
    for number in range(20):
        convert(str(number).ljust(2**20))
    assert convert("Early") is not early


def test_media_are_known_by_their_content(tmp_path):
    (tmp_path / "photo.png").write_bytes(b"\xff\xd8\xff really a JPEG")
    assert Image.load(tmp_path / "photo.png").split()[0] == "image/jpeg"
    assert Image.load(str(tmp_path / "photo.png")).name == "photo.png"
    with pytest.raises(LLMError, match="application/pdf"):
        Document.load(tmp_path / "photo.png")


@pytest.mark.parametrize(
    ("history", "fault"),
    [
        (["Go", Message.assistant(CALL)], r"messages\[1\] has the tool call 'a'"),
        (["Go", Message.assistant(CALL), "And?", HISTORY[3]], r"messages\[1\] has the tool call"),
        (["Go", HISTORY[3]], r"messages\[1\] is a result for 'a'"),
        (["Go", Message.assistant(CALL), HISTORY[3], HISTORY[3]], r"messages\[3\] is a result"),
        ([], "nothing to send"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"system": "Be brief.", "output": int}])
def test_an_unpaired_call_or_result_is_refused_by_position(kernel, model, history, fault, options):
    with pytest.raises(LLMError, match=fault):
        kernel.complete(history, **options)
    assert model.requests == []
