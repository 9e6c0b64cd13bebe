"""Recording made-up predictions."""

from tracker.datasets.formats import predictions
from tracker.runs.imported import Origin, record_predictions


def record(db, rows, model=None, **origin):
    """Each row is a dict, or (example, label, prediction)."""
    rows = [
        row if isinstance(row, dict) else dict(zip(("example", "label", "prediction"), row, strict=True))
        for row in rows
    ]
    return record_predictions(db, predictions.from_records(rows), Origin("file.csv", "", model, **origin)).run_id
