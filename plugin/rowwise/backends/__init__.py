"""What `keras.ops` lacks: sparse gradients, in-place row updates and compiled branches."""

# Import Keras first. That imports our modules in turn, so none of them may be half initialized.
import keras  # noqa: F401
