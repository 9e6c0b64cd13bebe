"""MLflow as a view of the database: copying runs to it, mending it and serving it."""
