"""Concurrency and rate limits for each route and each tenant."""

from ._plugin import Limits, enable_tenant_limits
from ._policy import LimitPolicy
from ._tenant_policy import TenantLimits

__all__ = ["LimitPolicy", "Limits", "TenantLimits", "enable_tenant_limits"]
