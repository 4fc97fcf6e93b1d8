"""Tiny models with random weights, and the results that tests expect of models."""
