"""Settings, their validation, and the shapes that follow from them. Nothing here loads Keras."""
