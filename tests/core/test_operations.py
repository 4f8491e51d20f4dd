"""A plugin adds an operation of its own, and gets hot routes, keys, retry and limits."""

import asyncio
import time

import pytest

from llmbay import (
    Assembler,
    AsyncKernel,
    BaseRequest,
    Kernel,
    LLMError,
    Middleware,
    Operation,
    PluginError,
    Result,
    Route,
    RouteSettings,
    Section,
    Usage,
    hookimpl,
)


class RankRequest(BaseRequest, frozen=True):
    words: tuple[str, ...]


class Ranking(Result, frozen=True):
    words: tuple[str, ...]


class CheckedRanking(Assembler):
    def result(self):
        ranking = super().result()
        if sorted(ranking.words) != sorted(self.request.words):
            raise LLMError("A word is missing.", "truncated")
        return ranking


RANK = Operation("rank", "llmbay_rank", assembler=CheckedRanking)
QUESTION = RankRequest(("pear", "fig"), model="ranker/m")


class Ranker:
    def __init__(self, *faults):
        self.faults, self.sent = list(faults), []
        self.in_flight = self.most_in_flight = 0

    def llmbay_operations(self):
        return [RANK]

    def llmbay_settings(self):
        return Section("ranker", RouteSettings)

    def llmbay_routes(self, settings):
        return [Route("ranker", settings)]

    async def llmbay_rank(self, call):
        self.sent.append((call.route.base_url, call.key and call.key.reveal()))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(0)
        self.in_flight -= 1
        words = sorted(call.request.words, key=len)
        fault = self.faults.pop(0) if self.faults else None
        if fault == "server":
            raise LLMError("Busy.", "server")
        return Ranking(tuple(words[1:] if fault else words), usage=Usage(2, 0))


def test_it_follows_a_saved_endpoint_and_key(llmbay_home):
    def point_at(name):
        route = f"ranker: {{base_url: 'https://{name}', api_key_env: RANK_KEY}}\n"
        (llmbay_home / "settings.yaml").write_text(route)
        (llmbay_home / ".env").write_text(f"RANK_KEY=key-{name}\n")

    point_at("a")
    with Kernel(plugins=[ranker := Ranker()]) as kernel:
        ranking = kernel.perform(RANK, QUESTION)
        point_at("b")
        kernel.perform(RANK, QUESTION)
    assert (ranking.words, ranking.model) == (("fig", "pear"), "ranker/m")
    assert ranker.sent == [("https://a", "key-a"), ("https://b", "key-b")]


def test_it_is_retried_also_when_its_own_check_fails_and_each_answer_is_billed():
    ranker = Ranker("server", "a lost word")
    with Kernel({"retry": {"initial_delay": 0}}, [ranker]) as kernel:
        ranking = kernel.perform(RANK, QUESTION)
    assert [failed.code for failed in ranking.failed_attempts] == ["server", "truncated"]
    assert [spent.usage for spent in ranking.spent] == [Usage(2, 0)] * 2


async def test_it_keeps_to_the_limits_of_its_route():
    limits = {"concurrency": 2, "tokens_per_minute": 10**9}
    async with AsyncKernel({"ranker": {"limits": limits}}, [ranker := Ranker()]) as kernel:
        await asyncio.gather(*(kernel.perform(RANK, QUESTION) for _ in range(8)))
    assert (len(ranker.sent), ranker.most_in_flight) == (8, 2)


def test_middleware_serves_chat_alone_unless_it_names_more(make):
    seen = []

    class Layers:
        def llmbay_middleware(self):
            def layer(name, **served):
                return Middleware(name, lambda r, on: seen.append(name) or on(r), **served)

            return [layer("a"), layer("b", operations=["rank"]), layer("c", operations=["*"])]

    kernel = make(Ranker(), Layers)
    kernel.perform(RANK, QUESTION)
    kernel.complete("Hi")
    assert seen == ["b", "c", "a", "c"]


def test_a_route_that_lacks_an_operation_says_so(make):
    kernel = make(Ranker())
    with pytest.raises(LLMError, match="does not offer rank"):
        kernel.perform(RANK, QUESTION.replace(model="scripted/m"))
    with pytest.raises(LLMError, match="does not offer chat") as caught:
        kernel.complete("Hi", model="ranker/m")
    assert caught.value.code == "unsupported"


def test_the_hook_of_an_absent_operation_is_refused_unless_it_is_optional(make):
    class Needs:
        async def llmbay_rank(self, call): ...

    class Offers:
        @hookimpl(optionalhook=True)
        async def llmbay_rank(self, call): ...

    with pytest.raises(PluginError, match="llmbay_rank is not a hook"):
        make(Needs).status()
    assert make(Offers).status().failed_plugins == {}
    assert make(Ranker()).add_plugin(Needs)


def test_a_deadline_ends_the_call_and_no_retry_starts_past_it():
    with Kernel({"retry": {"initial_delay": 60}}, [ranker := Ranker("server")]) as kernel:
        with pytest.raises(LLMError, match="Busy"):
            kernel.perform(RANK, QUESTION.replace(deadline=time.monotonic() + 20))
        with pytest.raises(LLMError, match="timeout"):
            kernel.perform(RANK, QUESTION.replace(deadline=time.monotonic() - 1))
    assert len(ranker.sent) == 1
