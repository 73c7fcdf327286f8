"""The embedding layer, and the preparation of ids for a row-sparse step."""

# Keras loads first: its import brings in our modules, none of which may be half made by then.
import keras  # noqa: F401
