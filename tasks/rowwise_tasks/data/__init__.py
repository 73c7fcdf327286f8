"""Reads data files into a columnar cache, encodes them, and serves them as batches."""
