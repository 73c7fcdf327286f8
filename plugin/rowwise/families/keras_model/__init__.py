"""The family whose dense part is a `keras.Model`, from a builder that the operator installed."""
