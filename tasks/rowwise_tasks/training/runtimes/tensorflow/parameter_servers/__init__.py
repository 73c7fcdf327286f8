"""Asynchronous training on a cluster, whose servers hold the tables."""
