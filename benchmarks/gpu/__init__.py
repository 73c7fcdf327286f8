"""The proof of a GPU machine. Nothing here may need TensorFlow or a network."""
