"""One kernel's counting: which counter a model gets, and what its server has taught."""

from __future__ import annotations

import logging

from msgspec.structs import replace

from llmbay import Host, LLMError, Request, Route

from ._budget import Fitting, Window, least
from ._counter import Counter, estimator
from ._fitted import Cutter
from ._lessons import Lessons
from ._settings import TokenSettings
from ._summaries import Summaries
from ._tiktoken import encoding_for
from ._vocabularies import Unavailable, Vocabularies

_MOST_MODELS = 1024


class Meter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._vocabularies = Vocabularies()
        self._reported: set[str] = set()
        self.summaries = Summaries()
        self.watched: dict[str, tuple[Route, Lessons]] = {}
        """The models that somebody has counted or fitted for."""

    @property
    def settings(self) -> TokenSettings:
        return self._host.generation.section("tokens") or TokenSettings()

    def lessons(self, model: str, route: Route) -> Lessons:
        """They start afresh when the route changes, since another server may be behind it."""
        known = self.watched.get(model)
        if known is None and len(self.watched) >= _MOST_MODELS:
            self.watched.clear()
        unchanged = known and (known[0] is route or known[0] == route)
        lessons = known[1] if known and unchanged else Lessons(self._host, model)
        self.watched[model] = route, lessons
        return lessons

    def at_hand(self, route: Route, model_id: str) -> Counter:
        """The best counter that needs no loading."""
        name = tokenizer_of(route, model_id)
        return (name and self._vocabularies.loaded(name)) or estimator(model_id)

    def load(self, name: str | None, model_id: str, *, strict: bool) -> tuple[Counter, str | None]:
        """A counter and, if it is the estimate, why. With `strict`, a useless name raises."""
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
        shown = self.lessons(request.model, route).window
        return Window.of(request, route, request.model_id, shown)

    def budget(self, request: Request, route: Route, fitting: Fitting) -> int | None:
        room = self.window(request, route).room(self.settings.margin)
        return least(room, fitting.budget, self.lessons(request.model, route).budget)

    def cutter(
        self,
        request: Request,
        route: Route,
        fitting: Fitting,
        counter: Counter,
        most_output: int | None = None,
    ) -> Cutter | None:
        """None if there is no size to fit to."""
        budget = self.budget(request, route, fitting)
        correction = self.lessons(request.model, route).correction(counter)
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
