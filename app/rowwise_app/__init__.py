"""How people reach the service: HTTP, the command line, and a client."""
