"""The measures, table and figure of entailment between patterns."""
