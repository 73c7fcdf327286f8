"""The model families: their arguments, variables and forward pass. Nothing here loads Keras."""
