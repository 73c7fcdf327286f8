"""Answers for trained models: predictions, recommendations and downloads."""
