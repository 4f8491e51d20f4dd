"""The client inference metrics of the GenAI semantic conventions."""

from opentelemetry.metrics import Meter

from llmbay import Usage

from ._attributes import USAGE, Attributes

_PREFIX = "gen_ai.client.inference."
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self.duration, self.time_to_first_chunk = (
            meter.create_histogram(
                _PREFIX + name, "s", explicit_bucket_boundaries_advisory=_SECONDS
            )
            for name in ("duration", "time_to_first_chunk")
        )
        self._per_call = {
            name: meter.create_histogram(
                f"{_PREFIX}operation.{name}", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
            )
            for name in ("input_tokens", "output_tokens")
        }
        self._spent = {
            field: meter.create_counter(f"{_PREFIX}usage.{name}", "{token}")
            for field, name in USAGE.items()
        }

    def add_attempt(self, usage: Usage, labels: Attributes) -> None:
        labels = labels | {"gen_ai.token.modality": "unknown"}
        for field, counter in self._spent.items():
            if count := getattr(usage, field):
                counter.add(count, labels)

    def add_call(self, usage: Usage, labels: Attributes) -> None:
        for field, histogram in self._per_call.items():
            histogram.record(getattr(usage, field), labels)
