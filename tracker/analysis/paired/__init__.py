"""Paired comparison of runs that were scored on the same examples."""
