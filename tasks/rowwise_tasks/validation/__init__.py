"""Checks a spec against itself, its files, memory, devices and any parent job."""
