"""Suggests a first spec for a file, from what its columns look like."""
