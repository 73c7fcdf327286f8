"""The embedding layer, and the preparation of ids for a row-sparse step."""

# Import Keras first. That imports our modules in turn, so none of them may be half initialized.
import keras  # noqa: F401
