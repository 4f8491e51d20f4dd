import json

import pytest

from llmbay import Kernel, LLMError

CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
SMALL = {"m": {"context_window": 32_768, "max_output": 16_384}}


def test_penalties_top_k_and_user_go_where_the_protocol_has_them(sent, server):
    given = {"frequency_penalty": 0.5, "presence_penalty": -1, "top_k": 40, "user": "u-7"}
    assert given.items() <= sent("chat/m", **given).items()
    assert sent("responses/m", user="u-7")["user"] == "u-7"
    body = sent("anthropic/m", top_k=40, user="u-7")
    assert (body["top_k"], body["metadata"]) == (40, {"user_id": "u-7"})
    assert server.requests[-1].headers["anthropic-version"] == "2023-06-01"
    for model, name in [("anthropic/m", "presence_penalty"), ("chat/gpt-6-sol", "top_k")]:
        with pytest.raises(LLMError, match=f"does not take: {name}"):
            sent(model, **{name: 1})


def test_a_gpt_model_gets_no_cap_and_no_summary_unasked(sent):
    assert not CAPS & sent("chat/gpt-6-sol").keys()
    body = sent("responses/gpt-6-sol", reasoning_effort="high")
    assert (CAPS & body.keys(), body["reasoning"]) == (set(), {"effort": "high"})
    body = sent("responses/gpt-6-sol", max_tokens=99, extra_body={"reasoning": {"summary": "auto"}})
    assert (body["max_output_tokens"], body["reasoning"]) == (99, {"summary": "auto"})


def test_a_default_cap_gives_way_to_a_long_prompt_but_a_chosen_one_stays(connect, server):
    kernel = connect(models=SMALL)
    for prompt, chosen in [("Hi", None), ("7" * 18_000, None), ("7" * 18_000, 16_384)]:
        kernel.complete(prompt, model="chat/m", max_tokens=chosen)
    assert [request.body.get("max_tokens") for request in server.requests] == [16_384, None, 16_384]


def test_messages_is_asked_again_with_the_room_that_the_prompt_leaves(connect, server):
    words = "input length and `max_tokens` exceed context limit: 18000 + 16384 > 32768"
    server.fails(400, words).answers("Six.")
    assert connect(models=SMALL).complete("Hi", model="anthropic/m").text == "Six."
    assert [request.body["max_tokens"] for request in server.requests] == [16_384, 14_768]


def test_a_model_with_no_encrypted_reasoning_is_asked_for_it_only_once(sent, server):
    server.fails(400, "Encrypted content is not supported with this model.").answers("Fine.")
    sent("responses/m")
    sent("responses/m")
    assert [bool(request.body.get("include")) for request in server.requests] == [
        True,
        False,
        False,
    ]


def test_an_older_claude_thinks_on_a_budget(sent):
    body = sent("anthropic/claude-opus-4-5-20251101", reasoning_effort="low")
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2048}


def test_an_edited_history_goes_on_with_thinking_off(kernel, server):
    model = "anthropic/claude-haiku-5-5"
    server.answers("Yes.", reasoning="Hm.").fails(400, "It is bound to a different conversation")
    server.answers("Fine.")
    history = ["Edited.", kernel.complete("First.", model=model).message, "And?"]
    assert kernel.complete(history, model=model, reasoning_effort="none").text == "Fine."
    body = server.requests[-1].body
    assert (body["thinking"], "Hm." in json.dumps(body)) == ({"type": "disabled"}, False)


@pytest.mark.parametrize(
    ("section", "fields", "pasted", "path"),
    [
        ("openai", {}, "/v1/chat/completions/", "/v1/chat/completions"),
        ("openai", {"preset": "vllm"}, "/v1/responses?v=1", "/v1/responses?v=1"),
        ("openai", {"api": "responses"}, "/v1/chat/completions", "/v1/responses"),
        ("openai", {"preset": "azure"}, "/openai/v1", "/openai/v1/responses"),
        ("openai", {"preset": "azure"}, "/deployments/d", "/deployments/d/chat/completions"),
        ("anthropic", {}, "/v1/messages", "/v1/messages"),
        ("deepseek", {}, "/chat/completions", "/chat/completions"),
    ],
)
def test_the_base_url_may_hold_the_endpoint(server, section, fields, pasted, path):
    route = {"base_url": server.url + pasted, "api_key_env": None} | fields
    with Kernel({section: route}) as kernel:
        kernel.complete("Hi", model=f"{section}/m")
    assert server.requests[0].path == path


def test_a_null_model_list_is_empty(kernel, server):
    server.sends(b'{"object": "list", "data": null}')
    assert [info for info in kernel.models("chat") if "gpt" not in info.model] == []


def test_a_recording_made_with_the_models_limit_replays_with_no_cap(server):
    def ask(mode, dialect, **options):
        route = {"base_url": server.url, "dialect": {"short_call_ids": True} | dialect}
        with Kernel({"cache": {"mode": mode}, "openai": {"routes": {"r": route}}}) as kernel:
            return kernel.complete("Hi", model="r/gpt-6-sol", **options).text

    server.answers("Recorded.").answers("New.")
    ask("record", {}, max_tokens=128_000)
    assert ask("replay", {"extensions": []}) == "Recorded."
