"""The tables, one file a subject. Only Alembic creates them, and the views live in its migrations."""

from tracker.schema import datasets, entailment, files, imaging, mlflow_view, results, runs, winograd, workers
from tracker.schema.columns import metadata

__all__ = [
    "datasets",
    "entailment",
    "files",
    "imaging",
    "metadata",
    "mlflow_view",
    "results",
    "runs",
    "winograd",
    "workers",
]
