import pytest

import wire as w
from llmbay import LLMError, Usage

HOUR = {"ephemeral_1h_input_tokens": 30}


@pytest.fixture(params=["complete", "stream"])
def reply_to(request, kernel, server):
    def play(protocol, turn):
        server.plays(turn)
        if request.param == "complete":
            return kernel.complete("Hi", model=f"{protocol}/m")
        with kernel.stream("Hi", model=f"{protocol}/m") as stream:
            list(stream)
        return stream.reply

    return play


def chat_body(usage=None, reason="stop", **fields):
    choice = {"message": {"content": "Noon."}, "finish_reason": reason}
    counts = {"prompt_tokens": 100, "completion_tokens": 7} | (usage or {})
    return w.http(200, {"choices": [choice], "usage": counts} | fields)


@pytest.mark.parametrize(
    ("fields", "dollars"),
    [
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 1}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.25),
        ({"cost": 0.25, "is_byok": True}, None),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5_000_000_000}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": -1}, None),
        ({"cost": "free"}, None),
    ],
)
def test_a_reported_cost_is_kept_if_it_is_the_whole_cost(reply_to, fields, dollars):
    assert reply_to("chat", chat_body(fields)).usage == Usage(100, 7, reported_cost=dollars)


@pytest.mark.parametrize(
    ("fields", "usage"),
    [
        ({"cache_read_input_tokens": 60}, Usage(100, 7, 60)),
        ({"cached_tokens": 60}, Usage(100, 7, 60)),
        ({"cache_read_input_tokens": 900}, Usage(1000, 7, 900)),
        ({"cache_read_input_tokens": 60, "total_tokens": 167}, Usage(160, 7, 60)),
        ({"cache_creation_input_tokens": 40, "cache_creation": HOUR}, Usage(100, 7, 0, 40, 0, 30)),
        ({"prompt_tokens_details": {"cache_creation_tokens": 40}}, Usage(100, 7, 0, 40)),
    ],
)
def test_a_gateways_cache_counts_are_found(reply_to, fields, usage):
    assert reply_to("chat", chat_body(fields)).usage == usage


def test_claudes_thinking_long_writes_and_speed_are_counted(reply_to):
    counts = {"input_tokens": 5, "output_tokens": 50, "cache_creation_input_tokens": 40}
    counts |= {"cache_creation": HOUR, "output_tokens_details": {"thinking_tokens": 47}}
    counts |= {"service_tier": "standard", "speed": "fast"}
    message = {"type": "message", "content": [{"type": "text", "text": "Noon."}], "usage": counts}
    reply = reply_to("anthropic", w.http(200, message | {"stop_reason": "end_turn"}))
    assert reply.usage == Usage(45, 50, 0, 40, 47, 30, service_tier="fast")


@pytest.mark.parametrize(("said", "tier"), [("priority", "priority"), ("default", None)])
def test_the_tier_that_served_is_kept(reply_to, said, tier):
    assert reply_to("chat", chat_body(service_tier=said)).usage.service_tier == tier
    turn = w.responses(*w.message_item(0, ["Noon."]), service_tier=said)
    assert reply_to("responses", turn).usage.service_tier == tier


@pytest.mark.parametrize("reason", ["PROHIBITED_CONTENT", "SPII", "content_filter: OTHER"])
def test_geminis_block_reasons_are_a_filter(reply_to, reason):
    assert reply_to("chat", chat_body(reason=reason)).finish_reason == "content_filter"


def test_a_prompt_that_was_counted_before_the_line_broke_is_billed_as_counted(kernel, server):
    server.answers("High tide is", " at noon.", usage=Usage(900, 7, 800), cut_after=1)
    with pytest.raises(LLMError) as raised, kernel.stream("Hi", model="anthropic/m") as stream:
        list(stream)
    assert [each.usage for each in raised.value.spent] == [Usage(900, 3, 800, estimated=True)]
