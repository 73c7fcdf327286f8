"""Hyperparameter sweeps. All their state is in SQL, so the API or any worker can advance one."""
