"""The job spec's schema and defaults. Nothing here opens a file."""
