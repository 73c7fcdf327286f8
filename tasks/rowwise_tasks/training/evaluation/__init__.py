"""Computes a model's metrics on validation and test rows."""
