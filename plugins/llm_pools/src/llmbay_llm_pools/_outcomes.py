"""Note in an endpoint's health how an attempt ended, and tell the retry what is left to try."""

import asyncio
import time

from llmbay import BaseRequest, LLMError, Result

from ._attempt import Attempt, Failures
from ._health import Health

_SERVER_FAULTS = {"connection", "timeout", "server", "truncated", "empty_response"}
_TIMER_SLACK = 0.01  # seconds by which a deadline's timer may fire early
_HANG_FACTOR = 10  # A probe of a server that hangs costs a whole wait, so those are kept rare.


def note_outcome(health: Health, attempt: Attempt, outcome: Result | BaseException) -> None:
    for place in attempt.probes:
        health.end_probe(place)
    if isinstance(outcome, Result):
        if health.troubles and not outcome.cached:
            for place in attempt.places(attempt.member):
                health.succeed(place, attempt.began)
    elif isinstance(outcome, LLMError):
        _note_failure(health, attempt, outcome)
    elif isinstance(outcome, asyncio.CancelledError):
        _note_given_up(health, attempt)


def _note_failure(health: Health, attempt: Attempt, error: LLMError) -> None:
    server, account, _ = attempt.places(attempt.member)
    # Either the model did answer, or middleware refused the call, as for a tenant's own limit.
    if error.reply or error.destination is None:
        return
    if error.code in _SERVER_FAULTS:
        health.fail(server, error.code, attempt.began, error.retry_after or None)
    elif error.code == "rate_limit":
        health.fail(account, error.code, attempt.began, error.retry_after or None)
    elif error.code == "quota" or (attempt.pool and _is_pools_bad_key(attempt.request, error)):
        health.fail(account, error.code, attempt.began)
    else:
        return
    _advise_retry(attempt, error)


def _advise_retry(attempt: Attempt, error: LLMError) -> None:
    request, member, now = attempt.request, attempt.member, time.monotonic()
    failed = request.context.setdefault(Failures, Failures())
    # Another key is no remedy for a server that is down.
    alike = attempt.members if error.code in _SERVER_FAULTS else [member]
    url = member.route.base_url
    failed.update({attempt.tried_as(each) for each in alike if each.route.base_url == url})
    if attempt.pool:
        well = attempt.well(now)
        error.has_alternative = any(not failed[attempt.tried_as(each)] for each in well)
        if error.code == "rate_limit" and error.retry_after:  # Another may be free sooner.
            pauses = (attempt.standing(each, now).pause for each in attempt.members)
            error.retry_after = min(error.retry_after, *pauses) or None
    if request.has_fallback and attempt.why_all_are_passed_over():
        error.retryable = False


def _note_given_up(health: Health, attempt: Attempt) -> None:
    request, pool, member, now = attempt.request, attempt.pool, attempt.member, time.monotonic()
    server, _, caller = attempt.places(member)
    # One caller's impatience never takes the last endpoint away from the others.
    if pool and pool.is_silent(member, now) and {*attempt.well(now)} - {member}:
        rest = min(_HANG_FACTOR * member.silence(now), health.policy.max_cooldown)
        health.fail(server, "silence", attempt.began, rest)
    elif request.deadline and request.deadline < now + _TIMER_SLACK:
        # A tenant's timeout may just be short, which must not move the others' calls.
        health.fail(caller, "timeout", attempt.began)


def _is_pools_bad_key(request: BaseRequest, error: LLMError) -> bool:
    """A 403 is left out, because it is often about the request."""
    return not request.own and (error.code == "missing_credential" or error.status == 401)
