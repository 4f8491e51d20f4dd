"""What servers really send, and what has to be made of it."""

import pytest

import wire as w
from llmbay import LLMError, Tool, Usage
from llmbay_testing import Answer


def tool(name, required, **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name, parameters=schema | {"additionalProperties": False})


TOOLS = [
    tool("tide", ["port"], port={"type": "string"}),
    tool("book", ["seats"], seats={"type": "integer"}),
    tool("cancel", [], booking={"type": "string"}),
]
TIDE, BOOK = ("tide", {"port": "Brest"}), ("book", {"seats": 12})
TIDE_JSON, BOOK_JSON = ('{"po', 'rt": "Br', 'est"}'), ('{"seats"', ": 1", "2}")
WHOLE_TIDE, WHOLE_BOOK = "".join(TIDE_JSON), "".join(BOOK_JSON)
WORDS, TEXT = ("High tide", " is at", " noon."), "High tide is at noon."
SAID = w.say(*WORDS)
CHAT_OK, MESSAGES_OK = w.chat(*SAID), w.messages(*w.text_block(0, WORDS))
TEXT_ITEM = w.message_item(0, WORDS)


@pytest.fixture
def play(ask, server):
    def play(protocol, turn, **options):
        server.plays(turn)
        return ask("Hi", model=f"{protocol}/m", tools=TOOLS, **options)

    return play


def cases(**by_name):
    return [pytest.param(*case, id=name) for name, case in by_name.items()]


def without(events, *fields):
    return [{k: v for k, v in event.items() if k not in fields} for event in events]


def test_an_ordinary_answer_has_reasoning_text_calls_and_usage(play, protocol):
    usage = Usage(31, 7, 16)
    reply = play(protocol, Answer(WORDS, ["Check", " it."], [TIDE, BOOK], usage=usage))
    assert (reply.reasoning, reply.text, reply.usage) == ("Check it.", TEXT, usage)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [TIDE, BOOK]
    assert (reply.finish_reason, reply.request_id, reply.served_model) == (
        "tool_calls",
        "req_1",
        "m",
    )


@pytest.mark.parametrize("finish", ["length", "refusal"])
def test_an_unfinished_answer_says_so_and_has_no_runnable_call(play, protocol, finish):
    reply = play(protocol, Answer(WORDS, calls=[("cancel", "")], finish=finish))
    assert (reply.finish_reason, reply.tool_calls[0].error.kind) == (finish, "incomplete")


def test_usage_that_was_not_reported_is_unknown(play, protocol):
    assert play(protocol, Answer(WORDS, usage=None)).usage is None


def test_a_cut_that_the_server_calls_clean_is_seen_in_the_usage(play, protocol):
    reply = play(protocol, Answer(calls=[("cancel", "{}")], usage=Usage(9, 20)), max_tokens=20)
    assert (reply.finish_reason, reply.tool_calls[0].error.kind) == ("length", "incomplete")


@pytest.mark.parametrize(
    "fragments",
    cases(
        no_index=[
            [
                *(w.piece("", "tide", id="a"), *map(w.piece, TIDE_JSON)),
                *(w.piece("", "book", id="b"), *map(w.piece, BOOK_JSON)),
            ]
        ],
        same_index=[
            [
                w.piece(WHOLE_TIDE, "tide", index=0, id="a"),
                w.piece(WHOLE_BOOK, "book", index=0, id="b"),
            ]
        ],
        same_id=[
            [
                w.piece(WHOLE_TIDE, "tide", index=0, id="a"),
                w.piece(WHOLE_BOOK, "book", index=1, id="a"),
            ]
        ],
        no_id=[[w.piece(WHOLE_TIDE, "tide", index=1), w.piece(WHOLE_BOOK, "book", index=2)]],
        neither=[[w.piece(WHOLE_TIDE, "tide"), w.piece(WHOLE_BOOK, "book")]],
        empty_id_later=[
            [
                w.piece(WHOLE_TIDE, "tide", index=0, id="a"),
                w.piece("", "book", index=1, id="b"),
                *(w.piece(part, "", index=1, id="") for part in BOOK_JSON),
            ]
        ],
        fresh_id_on_each_fragment=[
            [
                w.piece(WHOLE_TIDE, "tide", index=0, id="a"),
                w.piece("", "book", index=1, id="b"),
                *(w.piece(part, index=1, id=part) for part in BOOK_JSON),
            ]
        ],
        name_repeated_or_split=[
            [
                *(w.piece(part, "tide", index=0, id="a") for part in TIDE_JSON),
                *(w.piece("", "bo", index=1, id="b"), w.piece(WHOLE_BOOK, "ok", index=1)),
            ]
        ],
        interleaved=[
            w.interleave(w.pieces(0, "a", "tide", TIDE_JSON), w.pieces(1, "b", "book", BOOK_JSON))
        ],
        arguments_as_objects=[
            [w.piece(TIDE[1], "tide", index=0, id="a"), w.piece(BOOK[1], "book", index=1, id="b")]
        ],
    ),
)
def test_call_fragments_make_two_calls_however_they_are_labelled(play, fragments):
    reply = play("chat", w.chat(*fragments))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [TIDE, BOOK]
    assert len({call.id for call in reply.tool_calls if call.id}) == 2
    assert (reply.finish_reason, reply.raw_finish_reason) == ("tool_calls", "stop")


TIDE_ITEM, BOOK_ITEM = (
    w.call_item(0, "a", "tide", TIDE_JSON),
    w.call_item(0, "b", "book", BOOK_JSON),
)


@pytest.mark.parametrize(
    ("protocol", "turn"),
    cases(
        items=("responses", w.responses(*TIDE_ITEM, *BOOK_ITEM)),
        only_closed=("responses", w.responses(TIDE_ITEM[-1], BOOK_ITEM[-1], output=[])),
        never_closed=(
            "responses",
            w.responses(TIDE_ITEM[0], TIDE_ITEM[-2], BOOK_ITEM[0], BOOK_ITEM[-2]),
        ),
        blocks=(
            "anthropic",
            w.messages(
                *w.tool_block(0, "a", "tide", TIDE_JSON), *w.tool_block(0, "b", "book", BOOK_JSON)
            ),
        ),
    ),
)
def test_two_calls_at_one_index_stay_two(play, protocol, turn):
    calls = play(protocol, turn).tool_calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [("a", *TIDE), ("b", *BOOK)]


@pytest.mark.parametrize("odd", [{"prompt_tokens": "31"}, {"prompt_tokens_details": [1]}])
def test_malformed_usage_is_unknown(play, odd):
    reply = play("chat", w.chat(*SAID, usage=w.tokens() | odd))
    assert (reply.text, reply.usage) == (TEXT, None)


def test_a_finished_call_with_no_arguments_has_none(play, protocol):
    assert play(protocol, Answer(calls=[("cancel", "")])).tool_calls[0].arguments == {}


def test_a_bad_call_is_marked_and_its_neighbour_is_not(play, protocol):
    reply = play(protocol, Answer(calls=[TIDE, ("book", '{"seats": 1')]))
    assert [call.error and call.error.kind for call in reply.tool_calls] == [None, "not_json"]


WHOLE_MESSAGE = {"role": "assistant", "content": TEXT}


@pytest.mark.parametrize(
    ("protocol", "turn"),
    cases(
        no_done=("chat", w.sse(*SAID, w.finish())),
        dropped_after_finish=("chat", w.sse(*SAID, w.finish(), drop=True)),
        no_reason_but_closing_usage=("chat", w.sse(*SAID, w.chunk([], usage=w.tokens()), w.DONE)),
        finish_twice=("chat", w.sse(*SAID, w.finish(), w.finish(), w.DONE)),
        empty_choices=(
            "chat",
            w.sse(w.chunk([], model=""), *SAID, w.finish(), w.chunk([{"finish_reason": None}])),
        ),
        message_repeated_at_the_end=(
            "chat",
            w.sse(*SAID, w.chunk([{"message": WHOLE_MESSAGE, "finish_reason": "stop"}])),
        ),
        reason_on_every_chunk=("chat", w.sse(*w.interleave(SAID, [w.finish()] * 3))),
        empty_call_fragment=("chat", w.chat(*SAID, w.delta(tool_calls=[{"index": 0}]))),
        chatter=(
            "chat",
            w.chat(b"event: ping\ndata: hi\n\n", {"type": "status", "message": "Busy"}, *SAID),
        ),
        bare_cr=("chat", w.rewrite(CHAT_OK, b"\n", b"\r")),
        crlf=("anthropic", w.split_after(w.rewrite(MESSAGES_OK, b"\n", b"\r\n"), b"\r")),
        bom=("chat", w.sse(b"\xef", 0.005, b"\xbb\xbf", *SAID, w.finish())),
        no_space=("chat", w.rewrite(CHAT_OK, b"data: ", b"data:")),
        several_data_lines=("chat", w.rewrite(CHAT_OK, b' "choices"', b'\ndata: "choices"')),
        comments=("chat", w.rewrite(CHAT_OK, b"data: ", b": tick\n\ndata:\n\ndata: ")),
        no_last_blank_line=("chat", w.sse(*SAID, w.frame(w.finish()).rstrip())),
        whole_chat=(
            "chat",
            w.http(200, w.chunk([{"message": WHOLE_MESSAGE, "finish_reason": "stop"}])),
        ),
        whole_response=("responses", w.http(200, w.response_events(*TEXT_ITEM)[-1]["response"])),
        whole_message=(
            "anthropic",
            w.http(
                200,
                {
                    "type": "message",
                    "content": [{"type": "text", "text": TEXT}],
                    "stop_reason": "end_turn",
                },
            ),
        ),
        events_delivered_twice=(
            "responses",
            w.sse(*w.twice(w.response_events(*TEXT_ITEM), "response.output_text.delta")),
        ),
        no_indexes=(
            "responses",
            w.sse(*without(w.response_events(*TEXT_ITEM), "output_index", "sequence_number")),
        ),
        no_deltas=("responses", w.responses(TEXT_ITEM[0], TEXT_ITEM[-1])),
        only_text_done=("responses", w.responses(*TEXT_ITEM[:3], TEXT_ITEM[-3])),
        no_item_done=("responses", w.responses(*TEXT_ITEM[:3], output=[TEXT_ITEM[-1]["item"]])),
    ),
)
def test_an_oddly_sent_answer_arrives_whole(play, protocol, turn):
    reply = play(protocol, turn)
    assert (reply.text, reply.finish_reason) == (TEXT, "stop")


def test_equal_deltas_line_separators_and_split_pairs_are_kept(play, protocol):
    deltas = ["1", "000", "000", "\u2028满潮\x85", "\ud83c", "\udf0a", " \udf0a", "\ud83c"]
    assert play(protocol, Answer(deltas)).text == "1000000\u2028满潮\x85🌊 \ufffd\ufffd"


@pytest.mark.parametrize(
    "thought",
    cases(
        renamed=[w.delta(reasoning="Hm.")],
        both_names=[w.delta(reasoning="Hm.", reasoning_content="Hm.")],
        in_content=[w.delta(content=[{"type": "thinking", "thinking": [{"text": "Hm."}]}])],
        in_details=[w.delta(reasoning_details=[{"type": "reasoning.text", "text": "Hm."}])],
    ),
)
def test_reasoning_is_never_answer_text(play, thought):
    reply = play("chat", w.chat(thought, *SAID))
    assert (reply.reasoning, reply.text) == ("Hm.", TEXT)


@pytest.mark.parametrize(
    ("ending", "usage"),
    cases(
        groq=([w.finish() | {"x_groq": {"usage": w.tokens()}}], Usage(31, 7)),
        in_the_choice=([w.finish(usage=w.tokens())], Usage(31, 7)),
        running_total=(
            [
                w.finish() | {"usage": w.tokens(31, 2, 16)},
                w.chunk([], usage={"completion_tokens": 7}),
            ],
            Usage(31, 7, 16),
        ),
        reasoning_only_in_the_total=(
            [w.finish() | {"usage": w.tokens() | {"total_tokens": 48}}],
            Usage(31, 17, reasoning_tokens=10),
        ),
    ),
)
def test_usage_is_found_wherever_it_is(play, ending, usage):
    assert play("chat", w.sse(*SAID, *ending, w.DONE)).usage == usage


def test_anthropic_input_is_the_sum_of_three_counts(play):
    counts = {"cache_read_input_tokens": 200, "cache_creation_input_tokens": 40}
    assert play("anthropic", w.messages(*w.text_block(0, WORDS), **counts)).usage == Usage(
        271, 7, 200, 40
    )


def test_a_later_stop_does_not_hide_a_cut(play):
    assert play("chat", w.sse(*SAID, w.finish("length"), w.finish())).finish_reason == "length"


OVERFLOW = w.openai_error("Too big.", code="context_length_exceeded")


@pytest.mark.parametrize(
    ("protocol", "turn", "code"),
    cases(
        done_added_by_a_proxy=("chat", w.sse(*SAID, w.DONE), "truncated"),
        went_on_after_its_reason=("chat", w.sse(SAID[0], w.finish(), SAID[1]), "truncated"),
        running_usage_then_a_proxys_done=(
            "chat",
            w.sse(*(c | {"usage": w.tokens()} for c in (SAID[0], w.delta())), w.DONE),
            "truncated",
        ),
        begun_again=(
            "responses",
            w.sse(*w.response_events(*TEXT_ITEM[:3], status=None), *w.response_events(*TEXT_ITEM)),
            "truncated",
        ),
        first_call_lost=(
            "responses",
            w.responses(
                *w.call_item(1, "b", "book", BOOK_JSON),
                output=[TIDE_ITEM[-1]["item"], w.call_item(1, "b", "book", BOOK_JSON)[-1]["item"]],
            ),
            "truncated",
        ),
        an_image_part=(
            "chat",
            w.chat(*SAID, w.delta(content=[{"type": "image_url"}])),
            "unsupported",
        ),
        call_never_finished=(
            "responses",
            w.responses(w.call_item(0, "a", "cancel", ["{}"])[0]),
            "truncated",
        ),
        an_image=("chat", w.chat(*SAID, w.delta(images=[{"type": "image_url"}])), "unsupported"),
        compressed=("chat", w.http(200, {}, {"content-encoding": "gzip"}), "bad_response"),
        dropped=("chat", w.sse(*SAID, drop=True), "truncated"),
        announced_call_missing=("chat", w.chat_calls(*SAID), "truncated"),
        delta_lost=("responses", w.responses(*TEXT_ITEM[:3], *TEXT_ITEM[4:]), "truncated"),
        no_stop_reason=("anthropic", w.messages(*w.text_block(0, WORDS), reason=None), "truncated"),
        empty_body=("chat", w.sse(), "empty_response"),
        only_reasoning=("chat", w.chat(w.delta(reasoning="Hm.")), "empty_response"),
        unknown_reason=("chat", w.chat(*SAID, reason="evicted"), "bad_response"),
        broken_event=("chat", w.chat(SAID[0], b"data: {oops\n\n", SAID[1]), "bad_response"),
        web_page=("anthropic", w.html(200, "Console"), "bad_response"),
        other_json=("chat", w.http(200, {"status": "ok"}), "bad_response"),
        no_resources=("deepseek", w.chat(*SAID, reason="insufficient_system_resource"), "server"),
        error_in_choice=("chat", w.sse(*SAID, w.finish("error", error={"code": 502})), "server"),
        error_after_finish=(
            "chat",
            w.sse(*SAID, w.finish(), {"error": {"code": 429}}),
            "rate_limit",
        ),
        error_as_a_string=("chat", w.sse(*SAID, {"error": "out of memory"}), "server"),
        named_error_event=(
            "chat",
            w.sse(*SAID, b"event: error\ndata: upstream died\n\n"),
            "server",
        ),
        error_as_the_body=("responses", w.http(200, OVERFLOW), "context_overflow"),
        error_array_as_the_body=("chat", w.http(200, [OVERFLOW]), "context_overflow"),
        overloaded=(
            "anthropic",
            w.sse(w.message_start(), w.anthropic_error("overloaded_error", "Busy.")),
            "server",
        ),
        nested_error=("responses", w.responses({"type": "error", **OVERFLOW}), "context_overflow"),
        flat_error=(
            "responses",
            w.responses(OVERFLOW["error"] | {"type": "error"}),
            "context_overflow",
        ),
        failed=("responses", w.responses(status="failed", **OVERFLOW), "context_overflow"),
    ),
)
def test_a_broken_answer_is_an_error_of_the_right_class(play, protocol, turn, code):
    with pytest.raises(LLMError) as caught:
        play(protocol, turn)
    assert caught.value.code == code


def test_text_before_an_error_in_the_same_read_is_kept(play):
    with pytest.raises(LLMError) as caught:
        play("chat", w.sse(b"".join(map(w.frame, [*SAID, {"error": "gone"}]))))
    assert (caught.value.partial.text, caught.value.request_id) == (TEXT, "req_1")
