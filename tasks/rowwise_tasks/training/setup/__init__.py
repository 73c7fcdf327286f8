"""Sets an attempt up: it prepares the data, builds the model and reports what it found."""
