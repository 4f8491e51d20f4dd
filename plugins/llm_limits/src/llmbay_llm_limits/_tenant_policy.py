"""The `limits:` section, which holds the limits of tenants."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import NonNegativeFloat, model_validator

from llmbay import BaseRequest, LLMError, Settings, field_key

from ._policy import NOT_A_SWITCH, Allowance, RedisUrl


class TenantLimits(Allowance):
    """What is left out is not limited. In `context=`, these are the limits of the call's tenant."""

    follows_tenant: ClassVar[bool] = True
    """It also holds for a conversation that runs as a tool of the call's own."""
    half_written_fault = "it has no limit; write one, such as concurrency, or {} for none"

    max_wait: Annotated[NonNegativeFloat | None, NOT_A_SWITCH] = None
    """Seconds that a call may wait for its turn before it is refused."""

    def seconds_for(self, tokens: int) -> float:
        """How much of the tenant's minute one call with this many tokens takes."""
        rates = (1, self.requests_per_minute), (tokens, self.tokens_per_minute)
        return max((60 * amount / rate for amount, rate in rates if rate), default=0)


class LimitsSettings(Settings):
    tenants: dict[str, TenantLimits] | None = None
    """Each tenant's limits. Even an empty one switches them on, for those that calls bring."""
    default_tenant: TenantLimits | None = None
    """The limits of each tenant that `tenants` does not list."""
    redis_url: RedisUrl | None = None
    """Kernels that name the same Redis share each tenant's requests and tokens per minute."""

    @model_validator(mode="before")
    @classmethod
    def _point_to_routes(cls, given: Any) -> Any:
        of_a_route = set(map(field_key, Allowance.model_fields))
        if isinstance(given, Mapping) and of_a_route & set(map(field_key, given)):
            raise ValueError(
                "limits belong to a route or a tenant; move this under one, such as `openai:`, "
                "or under `default_tenant:` here"
            )
        return given

    def limits_of(self, request: BaseRequest) -> TenantLimits | None:
        given: TenantLimits | None = request.context.get(TenantLimits)
        if request.tenant is not None:
            return given or (self.tenants or {}).get(request.tenant, self.default_tenant)
        if given:
            raise LLMError("TenantLimits need a tenant. Pass tenant= too.", code="invalid_request")
        return None
