"""A model in training: its stacked tables, dense variables, optimizers and snapshots."""
