"""What a reader has to know about the runs of a comparison, besides its numbers."""

from collections.abc import Iterator

import sqlalchemy as sa

from tracker.analysis.paired.sides import Side
from tracker.runs.marks import marks_of, marks_text
from tracker.schema.columns import one_of
from tracker.schema.results import stored_layer_weights
from tracker.storage.database import Database


class Caveats:
    """A side's marks, and the layers at which its runs with `--layers each` are compared."""

    def __init__(self, db: Database, side: Side) -> None:
        run_ids = [run.id for run in side.runs]
        self._marks = marks_of(db, run_ids)
        self.marks = marks_text(self._marks, run_ids) or None
        probes = [run for run in side.runs if run.kind == "edge-probe"]
        of_each = [run.id for run in probes if run.request["params"].get("layers") == "each"]
        weights = stored_layer_weights.c
        query = sa.select(weights.run_id, weights.layer).where(one_of(weights.run_id, of_each))
        self._layers = dict(db.plain_rows(query.order_by(weights.run_id)))

    @property
    def layer(self) -> str | None:
        return ",".join(map(str, self._layers.values())) or None

    def remarks(self, split: str) -> Iterator[str]:
        for run, marks in self._marks.items():
            yield f"Run {run} is marked: {', '.join(marks)}."
        if self._layers:
            layers = ", ".join(f"layer {layer} of run {run}" for run, layer in self._layers.items())
            flattered = " Dev chose it, so its dev score is too high." if split == "dev" else ""
            yield f"With --layers each, only the layer that was best on dev is compared: {layers}.{flattered}"


def on_seeds(a: Side, b: Side) -> Iterator[str]:
    """Say what the numbers of seeds allow a comparison to show."""
    fewer, more = sorted((a, b), key=lambda side: len(side.runs))
    if len(more.runs) == 1:
        yield (
            "Two single runs: this compares those two models only, and says nothing of how other seeds would do. "
            "To compare their settings, give several seeds with --a and --b."
        )
    elif len(fewer.runs) == 1:
        yield f"Run {fewer} is one seed, so its setting is taken to vary between seeds as much as runs {more} do."
    if len(more.runs) > 1 and 2 in (len(fewer.runs), len(more.runs)):
        yield "Two seeds say little of how seeds vary, so intervals can be very wide. A third narrows them most."
