import asyncio
import gc

import pytest

from llmbay import AsyncKernel, LLMError, Usage
from llmbay_llm_limits import Limits, TenantLimits, enable_tenant_limits
from llmbay_llm_retry import Retry


@pytest.fixture
def make(scripted_model):
    def make(**limits):
        settings = {"model": "scripted/m", "limits": limits}
        return AsyncKernel(settings, [scripted_model, Limits, Retry], discover=False)

    return make


async def refusal(kernel, **options):
    with pytest.raises(LLMError, match="has reached its limits") as caught:
        await kernel.complete("Hi", **options)
    assert caught.value.code == "rate_limit"
    return caught.value.retry_after


async def test_each_tenant_has_its_own_minute_and_is_told_when_to_return(make, scripted_model):
    kernel = make(default_tenant={"requests_per_minute": 2, "max_wait": 0}, tenants={"big": {}})
    for tenant in ["acme", "bolt"] * 2 + ["big", None] * 5:
        await kernel.complete("Hi", tenant=tenant)
    assert await refusal(kernel, tenant="acme") == pytest.approx(30, abs=3)
    assert len(scripted_model.requests) == 14


@pytest.mark.parametrize("cut", [None, {"requests_per_minute": None}])
async def test_limits_that_are_half_written_do_not_lift_the_default(make, cut):
    kernel = make(default_tenant={"requests_per_minute": 1, "max_wait": 0})
    await kernel.complete("Hi", tenant="acme")
    kernel.host.source("file", 1).publish({"limits": {"tenants": {"acme": cut}}})
    await refusal(kernel, tenant="acme")
    assert "{} for none" in str((await kernel.status()).refused)


async def test_tokens_are_settled_by_the_servers_count(make, scripted_model):
    scripted_model.answers("ok", usage=Usage(500, 1500))
    kernel = make(tenants={"acme": {"tokens_per_minute": 1000, "max_wait": 5}})
    await kernel.complete("Hi", tenant="acme")
    assert await refusal(kernel, tenant="acme") == pytest.approx(60, abs=3)


async def test_a_tenant_waits_in_order_and_holds_up_nobody_else(make, scripted_model):
    scripted_model.answers("ok", hold_after=0)
    kernel = make(default_tenant={"concurrency": 1})
    calls = [kernel.complete(name, tenant=name[0]) for name in ("a1", "a2", "a3", "b1")]
    everything = asyncio.gather(*calls)
    await asyncio.to_thread(scripted_model.wait_for_requests, 2)
    impatient = TenantLimits(concurrency=1, max_wait=0.01)
    assert await refusal(kernel, tenant="a", context=[impatient]) == 1
    scripted_model.release()
    await everything
    assert [each.messages[0].text for each in scripted_model.requests] == ["a1", "b1", "a2", "a3"]


async def test_a_raised_limit_frees_those_who_wait(make):
    kernel = make(default_tenant={"requests_per_minute": 1})
    await kernel.complete("Hi", tenant="acme")
    waiting = asyncio.create_task(kernel.complete("Hi", tenant="acme"))
    await asyncio.sleep(0)
    assert not waiting.done()
    kernel.host.source("test", 1).publish({"limits": {"tenants": {"acme": {}}}})
    await asyncio.wait_for(waiting, 10)


async def test_another_plugin_can_supply_the_limits(make):
    kernel, limits = make(), TenantLimits(requests_per_minute=1, max_wait=0)
    assert "tenant_limits" not in (await kernel.status()).chain["call"]
    enable_tenant_limits(kernel.host)
    await kernel.complete("Hi", tenant="acme", context=[limits])
    assert await refusal(kernel, tenant="acme", context=[limits]) > 50


async def test_idle_tenants_are_forgotten_and_others_are_not(make):
    strict = {"requests_per_minute": 1, "max_wait": 0}
    kernel = make(default_tenant={"concurrency": 1}, tenants={"acme": strict})
    await kernel.complete("Hi", tenant="acme")
    for number in range(700):
        await kernel.complete("Hi", tenant=str(number))
    await refusal(kernel, tenant="acme")
    assert sum(type(each).__name__ == "Slots" for each in gc.get_objects()) < 400
