"""The trainer process, which runs one attempt of a job on TensorFlow or JAX."""
