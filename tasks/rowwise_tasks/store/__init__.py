"""Jobs, their history, checkpoints and data sets, in SQL."""
