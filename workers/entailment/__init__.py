"""Entailment between patterns: input formats, training, the baseline and mining."""
