"""Serves trained models: predictions, recommendations and downloads."""
