"""The step for large batches on a CPU: Numba kernels for the tables, around XLA for the rest."""
