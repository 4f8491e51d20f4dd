"""Hold one kernel's vocabularies, corrections and summaries, for counting and fitting."""

import logging
from functools import lru_cache

from msgspec.structs import replace

from llmbay import Host, LLMError, Request, Route

from ._counting.corrections import UsageCorrections
from ._counting.counter import Counter, estimator
from ._counting.tiktoken import encoding_for
from ._counting.vocabularies import Unavailable, Vocabularies
from ._fitting.budget import Fitting, Window, least
from ._fitting.fitted import Cutter
from ._fitting.summaries import SummaryStore
from ._settings import TokenSettings

_MOST_MODELS = 1024


class Meter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._vocabularies = Vocabularies()
        self._reported: set[str] = set()
        self.summaries = SummaryStore()
        self.tracked: dict[str, tuple[Route, UsageCorrections]] = {}
        """The models that somebody has counted or fitted for."""
        # What one customer's server reports says nothing about the route's, or another's.
        self._callers_corrections = lru_cache(_MOST_MODELS)(
            lambda model, base_url: UsageCorrections(host, model)
        )

    @property
    def settings(self) -> TokenSettings:
        return self._host.generation.section("tokens") or TokenSettings()

    def corrections(self, model: str, route: Route) -> UsageCorrections:
        """Corrections start afresh when the route changes, since it may lead to a new server."""
        if route.is_callers:
            return self._callers_corrections(model, route.base_url)
        route = route.chosen_from or route  # A pool's endpoints serve one model.
        known = self.tracked.get(model)
        if known is None and len(self.tracked) >= _MOST_MODELS:
            self.tracked.clear()
        unchanged = known and (known[0] is route or known[0] == route)
        corrections = known[1] if known and unchanged else UsageCorrections(self._host, model)
        self.tracked[model] = route, corrections
        return corrections

    def loaded_counter(self, route: Route, model_id: str) -> Counter:
        """The best counter that needs no loading."""
        name = tokenizer_of(route, model_id)
        return (name and self._vocabularies.loaded(name)) or estimator(model_id)

    def load(self, name: str | None, model_id: str, *, strict: bool) -> tuple[Counter, str | None]:
        """A counter, and the reason if it only estimates. With `strict`, a bad name raises."""
        if name is None:
            return estimator(model_id), "no tokenizer is set for this model"
        if name == "estimate":
            return estimator(model_id), "an estimate was asked for"
        try:
            return self._vocabularies.get(name, self.settings.download_timeout), None
        except (LLMError, Unavailable) as error:
            if strict and isinstance(error, LLMError):
                raise
            if name not in self._reported:
                self._reported.add(name)
                # Doing without an extra that nobody asked for is no cause for a warning.
                unasked = isinstance(error, LLMError) and name == encoding_for(model_id)
                level = logging.INFO if unasked else logging.WARNING
                self._host.record("tokenizer", f"Estimating: {error}", level=level, tokenizer=name)
            return estimator(model_id), str(error)

    def window(self, request: Request, route: Route) -> Window:
        named = self.corrections(request.model, route).window
        return Window.of(request, route, request.model_id, named)

    def budget(self, request: Request, route: Route, fitting: Fitting) -> int | None:
        room = self.window(request, route).room(self.settings.margin)
        return least(room, fitting.budget, self.corrections(request.model, route).budget)

    def cutter(
        self,
        request: Request,
        route: Route,
        fitting: Fitting,
        counter: Counter,
        most_output: int | None = None,
    ) -> Cutter | None:
        """A cutter for the request, or None if neither a window nor a budget is known."""
        budget = self.budget(request, route, fitting)
        correction = self.corrections(request.model, route).correction(counter)
        if fitting.scale < 1:
            present = correction.apply(counter.total(request))
            budget = int(fitting.scale * (present if budget is None else min(budget, present)))
        if budget is None:
            return None
        window = self.window(request, route)
        window = replace(window, max_tokens=least(window.max_tokens, most_output))
        return Cutter(request, fitting, window, budget, counter, correction)


def named_tokenizer(route: Route, model_id: str) -> str | None:
    name: str | None = route.facts(model_id).plugin_key("tokenizer")
    return name


def tokenizer_of(route: Route, model_id: str) -> str | None:
    return named_tokenizer(route, model_id) or encoding_for(model_id)
