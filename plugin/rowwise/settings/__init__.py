"""What can be set, its rules, and the shapes that follow. Nothing here imports Keras."""
