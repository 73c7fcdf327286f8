"""Saves a run's checkpoints, and loads one for a restore or a warm start."""
