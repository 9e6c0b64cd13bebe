"""Names in Winograd schemas: fine-tuning, name-pair grids and influence."""
