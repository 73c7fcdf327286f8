"""The model families of a job, and what turns raw rows into their inputs."""
