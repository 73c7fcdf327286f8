"""The model families: their arguments, their variables and their forward pass. No Keras."""
