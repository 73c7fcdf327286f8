"""Celery, the worker, and the recovery of jobs that lost theirs."""
