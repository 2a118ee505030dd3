"""What a page of the viewer is, and all that it is given in order to draw itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.reports.previews import Sample
from pipeline_cli.learning.reports.templates import environment
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.steps.blocks import EPOCH_SHIFT, EPOCHS
from pipeline_cli.tools.view.epochs import Orders
from pipeline_cli.tools.view.jobs import Progress, Result
from pipeline_cli.tools.view.reading import Shown
from pipeline_cli.tools.view.stops import Stop, Stops, added_stops, own_stops
from pipeline_cli.tools.view.subject import Opened, Subject, Version

# The parameters that say what is being looked at, and so go along to other pages.
PLACE = ("split", "step", "epoch")
_LONGEST_NUMBER = 15  # digits; a longer one in an address is taken for a mistake


@dataclass(frozen=True)
class Page:
    """One kind of page. `draw` gives its main part. It runs in the background, and may raise PipeError."""

    path: str
    title: str
    draw: Callable[[Visit], Markup]
    # Whether the bar at the top has a link to it.
    is_listed: Callable[[Subject], bool] = lambda subject: True
    # Whether the spec's errors take its place while there are no records to read.
    needs_records: bool = True


@dataclass(frozen=True)
class Visit:
    """One address that a browser has asked for. Whatever may take long waits, and shows its progress meanwhile."""

    version: Version
    path: str
    query: Mapping[str, str]
    progress: Progress = lambda doing, done=0, total=0: None

    # The address.

    def number(self, name: str, default: int = 0) -> int:
        text = self.query.get(name, "").replace(",", "").strip()
        return int(text) if text.isascii() and text.isdecimal() and len(text) <= _LONGEST_NUMBER else default

    @property
    def epoch(self) -> int:
        return self.number("epoch") % EPOCHS

    @property
    def split(self) -> str:
        splits = self.engine.planner.rows
        return self.query["split"] if self.query.get("split") in splits else next(iter(splits))

    def url(self, path: str | None = None, **changes: object) -> str:
        """This page with some parameters changed, or another at the same place. None leaves one out."""
        kept = {name: it for name, it in self.query.items() if path is None or name in PLACE}
        query = {name: it for name, it in {**kept, **changes}.items() if it not in (None, "")}
        return (path or self.path) + (f"?{urlencode(query, errors='replace')}" if query else "")

    def record_url(self, stop: Stop, shown: Shown) -> str:
        """That of one record through every step."""
        epoch = shown.key >> EPOCH_SHIFT
        return self.url("/record", split=stop.plan.split, step=stop.id, epoch=epoch or None, id=shown.position)

    # The spec and its plans.

    @property
    def run(self) -> RunFolder | None:
        return self.version.subject.run

    @property
    def opened(self) -> Opened:
        return self.version.opening.outcome(self.progress)

    @property
    def engine(self) -> Engine:
        """Raises PipeError if the spec has errors. Hold `opened.lock` while it completes a plan."""
        opened = self.opened
        if not opened.engine:
            raise PipeError(*opened.diagnostics)
        return opened.engine

    def once(self, key: Hashable, work: Callable[[Progress], Result]) -> Result:
        """The result of work that is done once for this version of the spec, and goes on if the page is left."""
        return self.version.jobs.once(key, work).outcome(self.progress)

    def own_stops(self, split: str) -> Stops:
        engine, lock = self.engine, self.opened.lock

        def work(progress: Progress) -> Stops:
            progress(f"Planning {split}")
            with lock:
                return own_stops(engine, split)

        return self.once(("own", split), work)

    def added_stops(self, split: str) -> Stops:
        engine, lock, own = self.engine, self.opened.lock, self.own_stops(split)

        def work(progress: Progress) -> Stops:
            progress("Fitting the steps that train adds")
            with lock:
                return added_stops(engine, split, own, self.run)

        return self.once(("added", split), work)

    @property
    def stop(self) -> Stop:
        """The one that the address names, or else the last of the spec's own."""
        own, wanted = self.own_stops(self.split).stops, self.query.get("step")
        if wanted and all(stop.id != wanted for stop in own):
            return next((it for it in self.added_stops(self.split).stops if it.id == wanted), own[-1])
        return next((stop for stop in own if stop.id == wanted), own[-1])

    @property
    def orders(self) -> Orders:
        return self.once("orders", lambda _: Orders())

    # Drawing.

    def sample(self, stop: Stop, shown: Sequence[Shown]) -> Sample:
        """The good ones among these records, for the previews."""
        train = stop.engine.planner.spec.document.train
        records = [it.record for it in shown if it.record is not None]
        return Sample(records, stop.flow, train.targets if train else {}, stop.whole, is_searchable=True)

    def render(self, name: str, /, **values: Any) -> Markup:
        """A file in `templates/`, which gets this as `visit`."""
        return Markup(environment(__package__, "templates").get_template(name).render(visit=self, **values))

    def reporting_to(self, progress: Progress) -> Visit:
        return replace(self, progress=progress)
