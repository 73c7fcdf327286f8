"""What the step needs from TensorFlow or JAX. No other part of the service imports either."""
