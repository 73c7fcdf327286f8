"""Saving and loading, in Keras' own formats."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rowwise
from tests.plugin.kit import OPTIMIZERS, Recommender, assert_close, fit, sparse, state, table, value

pytestmark = pytest.mark.filterwarnings("error:These saved slots", "error:Skipping variable")


@settings(max_examples=12)
@given(kind=st.sampled_from(sorted(OPTIMIZERS)), stop=st.integers(0, 3), is_built=st.booleans())
def test_saving_and_loading_at_any_step_changes_nothing(kind, stop, is_built):
    def run(stop):
        variable, optimizer = table("embeddings"), OPTIMIZERS[kind]()
        for step in range(4):
            if step == stop:
                optimizer.save_own_variables(store := {})
                optimizer = OPTIMIZERS[kind]()
                if is_built:
                    optimizer.build([variable])
                optimizer.load_own_variables(store)
            optimizer.apply([sparse([[0.5, -1], [1, step]], [step, 2], (6, 2))], [variable])
        return [variable, *optimizer.variables]

    assert_close(run(stop), run(None))


@pytest.mark.parametrize("form", ["m.keras", "m.weights.h5"])
@pytest.mark.parametrize("kind", ["composite", "alone", "scaled"])
def test_a_loaded_model_trains_on_as_the_saved_one(form, kind, tmp_path):
    def make():
        made = Recommender().compile(rowwise.SM3(0.1, 0.9) if kind == "alone" else None)
        return (
            made.compile(keras.optimizers.LossScaleOptimizer(made.optimizer))
            if kind == "scaled"
            else made
        )

    made = make().fit()
    if form == "m.keras":
        made.model.save(tmp_path / form)
        copy = keras.saving.load_model(tmp_path / form)
    else:
        made.model.save_weights(tmp_path / form)
        copy = make().model  # Its layers have other numbers.
        copy.optimizer.build(copy.trainable_variables)
        copy.load_weights(tmp_path / form)
    assert int(copy.optimizer.iterations) == 4
    fit(copy)
    assert_close(state(copy), state(made.fit().model))


def test_a_model_with_a_layer_frozen_after_training_loads(tmp_path):
    made = Recommender().compile().fit()
    made.items.trainable = False
    made.model.save(tmp_path / "m.keras")
    with pytest.warns(UserWarning, match="dropped: Yogi's v of .*embeddings"):
        copy = keras.saving.load_model(tmp_path / "m.keras")
    fit(copy)
    assert_close(copy.weights, made.compile(made.optimizer).fit().model.weights)


def test_a_model_that_is_saved_before_it_is_trained_keeps_its_layout(tmp_path):
    made = Recommender().compile()
    made.model.save(tmp_path / "m.keras")
    fit(copy := keras.saving.load_model(tmp_path / "m.keras"))
    assert_close(state(copy), state(made.fit().model))


def test_the_config_round_trips_with_what_the_callables_resolved_to():
    made = Recommender(rate=keras.optimizers.schedules.CosineDecay(0.1, 9)).compile()
    made.optimizer.build(made.model.trainable_variables)
    stored = json.dumps(keras.optimizers.serialize(made.optimizer))
    copy = keras.optimizers.deserialize(json.loads(stored))
    assert copy.get_config() == made.optimizer.get_config()
    other = Recommender()
    copy.build(other.model.trainable_variables)
    assert tuple(copy.get_slot(other.head.kernel, "velocity").shape) == (3, 1)


def test_state_goes_by_variable_and_not_by_position():
    a, b = table("a"), table("b")
    saved, loaded = rowwise.Yogi(), rowwise.Yogi()
    saved.apply([sparse([[1, 1]], [row], (6, 2)) for row in (0, 1)], [a, b])
    saved.save_own_variables(store := {})
    loaded.build([b, a])
    loaded.load_own_variables(store)
    assert_close(*([each.get_slot(v, "m") for v in (a, b)] for each in (saved, loaded)))


@pytest.mark.long
def test_a_new_process_loads_and_resumes_after_only_importing_rowwise(tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise KeyboardInterrupt

    made = Recommender().compile()
    with pytest.raises(KeyboardInterrupt):
        made.fit(
            epochs=2, callbacks=[keras.callbacks.BackupAndRestore(tmp_path / "backup"), Crash()]
        )
    made.model.save(tmp_path / "m.keras")
    made.model.save_weights(tmp_path / "m.weights.h5")
    script = """
import sys, rowwise
rowwise.AdagradParameters(0.1)
assert "keras" not in sys.modules
import keras, numpy as np
folder = sys.argv[1]
models = [keras.saving.load_model(f"{folder}/m.keras")]
from tests.plugin.kit import Recommender, fit, state
models += [Recommender().compile().model for _ in range(2)]
models[1].load_weights(f"{folder}/m.weights.h5")
fit(models[0])
fit(models[1])
fit(models[2], epochs=2, callbacks=[keras.callbacks.BackupAndRestore(f"{folder}/backup")])
for index, model in enumerate(models):
    np.savez(f"{folder}/{index}.npz", *state(model))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    expected = state(Recommender().compile().fit(epochs=2).model)
    assert value(expected[len(made.model.weights)]) == 8
    for index in range(3):
        assert_close(list(np.load(tmp_path / f"{index}.npz").values()), expected, atol=1e-6)


STORED = sorted((Path(__file__).parents[2] / "stored").glob("*/model.keras"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_a_model_that_an_earlier_release_saved_loads_whole_on_any_backend(path):
    model = keras.saving.load_model(path)
    assert [int(each.iterations) for each in model.optimizer.optimizers] == [4] * 5
    assert value(model.optimizer.get_slot(model.weights[0], "accumulator")).max() > 0.01
    assert fit(model, epochs=2).history["loss"][-1] < 1
