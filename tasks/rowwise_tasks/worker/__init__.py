"""The worker, which runs each attempt in a subprocess, and the recovery of lost jobs."""
