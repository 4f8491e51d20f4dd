"""A span for each call, and beneath it one for each attempt that reaches a backend.

Only the call's span has `gen_ai.operation.name` and `gen_ai.usage.*`, so that tools which add
those up count nothing twice.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial

from opentelemetry import context, metrics, trace

from llmbay import EmbedRequest, Event, Host, Next, Record, Reply, Request, Route, Usage
from llmbay_tokens import charge_on

from ._attributes import (
    Attributes,
    input_content,
    of_cost,
    of_model,
    of_params,
    of_request,
    of_server,
    of_usage,
    output_content,
)
from ._metrics import Metrics
from ._watch import Watch

_OPERATION = "gen_ai.operation.name"
_CALL = context.create_key("llmbay-call")
_NAMES_IN_RECORDS = {"code", "model", "route"}


@dataclass
class _Call:
    operation: str
    watch: Watch
    target: Attributes
    """Where the latest attempt went."""
    has_own_url: bool
    attempts: int = 0
    usage: Usage | None = None
    routes: dict[str, Route] = field(default_factory=dict)
    """For each model, the route that its latest attempt was pinned to."""


class Spans:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
    ) -> None:
        self._tracer = trace.get_tracer("llmbay", tracer_provider=tracer_provider)
        self._metrics = Metrics(metrics.get_meter("llmbay", meter_provider=meter_provider))

    def call(
        self, host: Host, content: bool, request: Request | EmbedRequest, call_next: Next
    ) -> AsyncIterator[Event]:
        has_own_url = bool(request.own and request.own.base_url)
        target = _planned_target(host, request.model, has_own_url)
        operation = "chat" if isinstance(request, Request) else "embeddings"
        attributes = {_OPERATION: operation} | target | of_request(request)
        if isinstance(request, Request):
            attributes["gen_ai.output.type"] = "json" if request.output else "text"
        name = f"{operation} {target['gen_ai.request.model']}"
        span = self._tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=attributes)
        if content and isinstance(request, Request) and span.is_recording():
            span.set_attributes(input_content(request))
        call = _Call(operation, Watch(span, content), target, has_own_url)
        current = context.set_value(_CALL, call, trace.set_span_in_context(span))
        return call.watch.follow(
            partial(call_next, request), current, partial(self._end_call, host, call, call_next)
        )

    def attempt(
        self, host: Host, request: Request | EmbedRequest, call_next: Next
    ) -> AsyncIterator[Event]:
        call = context.get_value(_CALL)
        if not isinstance(call, _Call):  # telemetry was switched on during the call
            return call_next(request)
        call.attempts += 1
        call.routes[request.model] = request.route
        call.target = target = of_model(request.model, host.generation) | of_server(request.route)
        attributes = target | of_request(request) | {"llmbay.attempt": call.attempts}
        span = self._tracer.start_span(f"attempt {request.model_id}", attributes=attributes)
        watch = Watch(span, call.watch.with_content)
        return watch.follow(
            partial(call_next, request),
            trace.set_span_in_context(span),
            partial(self._end_attempt, call, watch, target, request.route, call_next),
        )

    def note(self, record: Record) -> None:
        """A record that is made during a call becomes an event on its span."""
        if not isinstance(call := context.get_value(_CALL), _Call):
            return
        attributes = {
            name: value
            for name, value in record.data.items()
            if isinstance(value, (int, float)) or (name in _NAMES_IN_RECORDS and value)
        }
        if call.watch.with_content:
            attributes["message"] = record.message
        call.watch.span.add_event(f"llmbay.{record.kind}", attributes)

    def _end_attempt(
        self, call: _Call, watch: Watch, target: Attributes, route: Route, call_next: Next
    ) -> None:
        if watch.span.is_recording():
            charges = [charge_on(route, spent) for spent in call_next.spent]
            watch.span.set_attributes(of_cost(charges, "llmbay.usage.cost"))
        if watch.reply and (usage := watch.reply.usage):
            watch.span.set_attributes(of_usage(usage, "llmbay.usage."))
            call.usage = call.usage + usage if call.usage else usage
            self._metrics.add_attempt(usage, _labels(call, target, watch))

    def _end_call(self, host: Host, call: _Call, call_next: Next) -> None:
        watch, span, reply = call.watch, call.watch.span, call.watch.reply
        cached = reply is not None and reply.cached
        target = call.target
        if reply and cached:
            target = _planned_target(host, reply.model, call.has_own_url)
        span.set_attributes(target | {"llmbay.attempts": call.attempts, "llmbay.cached": cached})
        if span.is_recording():
            charges = [charge_on(call.routes.get(each.model), each) for each in call_next.spent]
            span.set_attributes(of_cost(charges, "llmbay.cost"))
        span.update_name(f"{call.operation} {target['gen_ai.request.model']}")
        if isinstance(reply, Reply):
            span.set_attributes(of_params(reply.params))
            if watch.with_content and span.is_recording():
                span.set_attributes(output_content(reply))
        labels = _labels(call, target, watch) | {"llmbay.cached": cached}
        if call.usage:
            span.set_attributes(of_usage(call.usage, "gen_ai.usage."))
            self._metrics.add_call(call.usage, labels)
        if watch.first_chunk_after is not None:
            self._metrics.time_to_first_chunk.record(watch.first_chunk_after, labels)
        failure = {"error.type": watch.error_type} if watch.error_type else {}
        self._metrics.duration.record(watch.elapsed(), labels | failure)


def _planned_target(host: Host, model: str, has_own_url: bool) -> Attributes:
    """Without an attempt, the server is known only if the route decides it and has just one."""
    generation = host.generation
    route = generation.routes.get(model.partition("/")[0])
    is_known = route and not route.settings.endpoints and not has_own_url
    return of_model(model, generation) | of_server(route if is_known else None)


def _labels(call: _Call, target: Attributes, watch: Watch) -> Attributes:
    if call.has_own_url:  # Callers' URLs have too many values for a metric.
        target = {name: value for name, value in target.items() if not name.startswith("server.")}
    served = watch.reply and watch.reply.served_model
    labels = {_OPERATION: call.operation} | target
    return labels | ({"gen_ai.response.model": served} if served else {})
