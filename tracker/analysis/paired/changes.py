"""Where two sides differ: the labels that moved most, and the examples that were fixed or broken."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.analysis.paired.measures import f1
from tracker.analysis.paired.pairing import Scored
from tracker.analysis.paired.resampling import Counts, Floats
from tracker.schema.datasets import stored_examples, stored_targets
from tracker.storage.database import Database

LABEL_COLUMNS = ("label", "support", "a", "b", "difference")
EXAMPLE_COLUMNS = (
    *("change", "example", "target", "label", "prediction_a", "prediction_b", "right_a", "right_b"),
    *("score_a", "score_b", "span1", "span2", "text"),
)
_ROWS_A_QUERY = 5000


@dataclass(frozen=True)
class Changes:
    db: Database
    a: Sequence[Scored]
    b: Sequence[Scored]

    @cached_property
    def rows(self) -> dict[str, Counts]:
        """Those that most seeds of one side have right and most of the other wrong, the clearest first."""
        before, after = self._shares_right
        order = np.argsort(-abs(after - before), kind="stable")
        changed = {"fixed": (before < 0.5) & (after > 0.5), "broken": (before > 0.5) & (after < 0.5)}
        return {name: order[rows[order]] for name, rows in changed.items()}

    def labels(self) -> list[dict[str, Any]]:
        """Each label's F1, by how far it moved times its support, so that a label of one example does not lead."""
        by_run = [each.outcomes.by_label() for each in (*self.a, *self.b)]
        labels = sorted(label for label, (*_, support) in by_run[0].items() if support)
        right, predicted, support = np.array([[each[label] for label in labels] for each in by_run]).T
        before, after = (some.mean(1).tolist() for some in np.split(f1(right, predicted + support), [len(self.a)], 1))
        moved = zip(labels, support[:, 0].tolist(), before, after, np.subtract(after, before).tolist(), strict=True)
        return [
            dict(zip(LABEL_COLUMNS, row, strict=True)) for row in sorted(moved, key=lambda row: -row[1] * abs(row[-1]))
        ]

    def examples(self, most: int | None = None) -> Iterator[dict[str, Any]]:
        """Up to `most` that were fixed, and as many that were broken."""
        # Imported rows may have no text, and never have spans.
        source = max((*self.a, *self.b), key=lambda each: (each.run.task != "classification", self._has_text(each)))
        for change, rows in self.rows.items():
            for start in range(0, len(rows[:most]), _ROWS_A_QUERY):
                some = rows[:most][start : start + _ROWS_A_QUERY]
                shown = self._shown(source, some)
                for row in some.tolist():
                    number, target = int(source.example_ids[row]), int(source.targets[row])
                    record = {"change": change, "target": target, **shown[number, None], **self._results(row)}
                    yield dict.fromkeys(EXAMPLE_COLUMNS) | record | shown.get((number, target), {})

    @cached_property
    def _shares_right(self) -> list[Floats]:
        return [np.mean([each.outcomes.correct for each in side], 0) for side in (self.a, self.b)]

    def _results(self, row: int) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name, side, shares in zip("ba", (self.b, self.a), self._shares_right[::-1], strict=True):
            ((label, prediction), _), *_ = Counter(
                each.outcomes.pairs[each.outcomes.codes[row]] for each in side
            ).most_common(1)
            score = float(sum(each.outcomes.scores[row] for each in side)) / len(side)
            results |= {"label": label, f"prediction_{name}": prediction, f"right_{name}": float(shares[row])}
            results[f"score_{name}"] = None if np.isnan(score) else score
        return results

    def _has_text(self, scored: Scored) -> bool:
        return bool(self.db.rows(sa.select(stored_examples.c.text).filter_by(id=int(scored.example_ids[0])))[0].text)

    def _shown(self, source: Scored, rows: Counts) -> dict[tuple[int, int | None], dict[str, str]]:
        """Each target's spans, and under None its example's id and text."""
        places = stored_targets.c["target", "start1", "end1", "start2", "end2"]
        query = sa.select(*stored_examples.c["id", "example", "text"], *places).outerjoin_from(
            stored_examples, stored_targets, stored_targets.c.example_id == stored_examples.c.id
        )
        wanted = query.where(stored_examples.c.id.in_(set(source.example_ids[rows].tolist())))
        shown: dict[tuple[int, int | None], dict[str, str]] = {}
        for number, key, text, target, *ends in self.db.rows(wanted):
            spans = ("span1", *ends[:2]), ("span2", *ends[2:])
            shown[number, target] = {name: text[start:end] for name, start, end in spans if end}
            shown[number, None] = {"example": key, "text": text}
        return shown
