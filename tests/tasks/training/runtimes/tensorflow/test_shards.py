from dataclasses import replace

import numpy as np
import pytest

from rowwise.families.architecture import TableShape
from rowwise.settings.optimizers import SM3Settings
from rowwise.settings.stock import Nadam, ScheduleFreeAdamW
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.shards import ShardedVariables
from rowwise_tasks.training.step.learner import Learner
from tests.tasks.training import kit

SERVERS = ["CPU:0", "CPU:1", "CPU:0"]


@pytest.mark.parametrize("settings", [SM3Settings(), Nadam(), ScheduleFreeAdamW()])
def test_shards_start_with_the_weights_and_slots_of_one_machine(settings):
    # One table takes several runs, which end within rows, and one has fewer rows than servers.
    tables = kit.TABLES | {"b": TableShape(800_000, 3), "c": TableShape(2, 3)}
    architecture = replace(kit.MLP, tables=tables)
    layout, initial = kit.layout_for(architecture, settings), kit.initial_weights(architecture)
    sharded = ShardedVariables(architecture, layout, initial, SERVERS)
    expected = kit.saved(Learner(architecture, layout, initial))
    np.testing.assert_equal(
        {n: np.concatenate(list(sharded.slices(n))) for n in sharded.parts}, expected
    )
    assert {x.weights["tables/b/embeddings"].shape for x in sharded.shards} == {(266_667, 3)}


def test_a_checkpoint_with_a_delta_can_be_read_a_run_at_a_time(api, service, train):
    hashed = {"embedding": {"tables": {"users": {"ids": "hash", "vocabulary_size": 300_000}}}}
    job = train(api.submit(hashed, {"training": {"max_steps": 4, "checkpoint_every_steps": 2}}))
    with service.database.read() as session:
        newest = checkpoints.find(session, jobs.get(session, job["id"]), None)
        manifest = Manifest.load(newest.manifest)
    read, name = VariableReader(service.database, manifest), "tables/users/embeddings:accumulator"
    runs, found = list(read.runs(name)), np.zeros_like(read(name))
    for rows, values in runs:
        found[rows] = values
    assert manifest.delta and len(runs) > 2
    np.testing.assert_array_equal(found, read(name))
