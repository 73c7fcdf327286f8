"""What a job is, and how it is run. Internal: the HTTP API is the interface."""
