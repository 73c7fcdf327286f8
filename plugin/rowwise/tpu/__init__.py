"""Converts optimizer settings for a TPU. Only `optimization_parameters` is public."""

from rowwise.tpu.protos import optimization_parameters

__all__ = ["optimization_parameters"]
