"""The optimizers, and the per-row rules that they share."""

# Import Keras first. That imports our modules in turn, so none of them may be half initialized.
import keras  # noqa: F401
