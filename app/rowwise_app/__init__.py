"""The ways to reach the service: the HTTP API, the dashboard, the command line and a client."""
