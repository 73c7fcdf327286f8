"""Training with the tables on the SparseCores of a TPU."""
