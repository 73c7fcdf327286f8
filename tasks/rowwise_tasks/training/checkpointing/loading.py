"""Loads a checkpoint into a model's variables, so that its run can resume."""

from typing import Any

from rowwise_tasks.store.database import Database
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest


def load_checkpoint(variables: Any, database: Database, saved: Manifest) -> None:
    """Set the weights, slots and step counts, and mark the rows that the next delta must hold."""
    read = VariableReader(database, saved)
    variables.load(read, steps_of(saved), saved.state.optimizer_iterations)
    for name, part in variables.parts.items():
        if part.stack_index is not None:
            variables.changed[part.stack_index][part.rows][read.changed_rows(name)] = True


def steps_of(saved: Manifest) -> int:
    """Return the optimizers' count of steps, which includes those before a warm start.

    Slots such as Adam's depend on that count, so it never starts again.
    """
    return saved.state.inherited_steps + saved.state.iterations
