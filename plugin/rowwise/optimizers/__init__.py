"""The optimizers, and the per-row rules that they share."""

# Keras loads first: its import brings in our modules, none of which may be half made by then.
import keras  # noqa: F401
