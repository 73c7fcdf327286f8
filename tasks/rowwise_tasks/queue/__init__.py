"""The former home of the worker, kept for the health check in released Compose files."""
