"""What the step needs from TensorFlow or JAX, as an interface that `runtimes` implements."""
