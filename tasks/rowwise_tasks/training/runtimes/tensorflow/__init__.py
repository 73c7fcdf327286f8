"""The TensorFlow runtime, with the ways to train that only TensorFlow has."""
