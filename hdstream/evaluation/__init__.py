"""Scores, cross-validation, baselines and the report."""
