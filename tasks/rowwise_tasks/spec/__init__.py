"""The job spec and its validation."""
