"""What `keras.ops` cannot say: sparse gradients, in-place rows, and compiled branches."""

# Keras loads first: its import brings in our modules, none of which may be half made by then.
import keras  # noqa: F401
