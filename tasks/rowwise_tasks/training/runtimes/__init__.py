"""Implements `runtime_api` on TensorFlow and on JAX. No other part of the service imports them."""
