"""The forms of arguments that code written for the older libraries uses."""

import json

import keras
import numpy as np
import pytest
from keras import ops

import rowwise
from tests.plugin import kit
from tests.plugin.kit import BACKEND, Recommender, assert_close, fit, state, table, tensor, value

FORMS = {"tensor": tensor, "NumPy": np.float32, "variable": keras.Variable}
if BACKEND == "tensorflow":
    FORMS["tf.Variable"] = kit.tf.Variable
elif BACKEND == "torch":
    FORMS["Parameter"] = lambda x: kit.torch.nn.Parameter(tensor(x))


def steps(optimizer, count=2, between=lambda: None):
    w = table(rows=[1.0, 2.0])
    for _ in range(count):
        optimizer.apply([tensor([0.5, -0.25])], [w])
        between()
    return w


def test_the_composite_takes_the_name_that_tensorflow_recommenders_has_for_pairs():
    w = table(rows=[1.0])
    pairs = [(keras.optimizers.SGD(1.0), lambda: [w])]
    rowwise.CompositeOptimizer(optimizers_and_vars=pairs).apply_gradients([(tensor([0.25]), w)])
    assert value(w).tolist() == [0.75]
    with pytest.raises(TypeError, match="two names for one argument"):
        rowwise.CompositeOptimizer(pairs, optimizers_and_vars=pairs)


@pytest.mark.parametrize(
    "make",
    [
        lambda cls, sgd: cls(opt=sgd, staleness=-1, use_locking=True, name="guard"),
        lambda cls, sgd: cls(sgd, -1, False, "guard"),
        lambda cls, sgd: cls(sgd, -1, True, name="guard"),
        lambda cls, sgd: cls(sgd, -1, "guard"),
        lambda cls, sgd: cls(optimizer=sgd, staleness=-1, name="guard"),
    ],
)
def test_dropping_stale_gradients_takes_its_old_and_its_new_arguments(make):
    guard = make(rowwise.DropStaleGradientOptimizer, sgd := keras.optimizers.SGD())
    assert (guard.name, guard.staleness, list(guard.optimizers)) == ("guard", -1, [sgd])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_sm3_takes_a_name_third_and_tensors_or_variables_as_numbers(form):
    optimizer = rowwise.SM3(form(0.25), form(0.5), "mine")
    assert optimizer.name == "mine"
    assert_close([steps(optimizer)], [steps(rowwise.SM3(0.25, 0.5))], atol=1e-6)
    copy = keras.optimizers.deserialize(
        json.loads(json.dumps(keras.optimizers.serialize(optimizer)))
    )
    assert copy.get_config() == optimizer.get_config()


@pytest.mark.parametrize("form", [keras.Variable, *list(FORMS.values())[3:]])
def test_assigning_to_a_variable_changes_the_later_steps(form):
    rate, momentum = form(0.5), form(0.0)

    def change():
        for variable, new in ((rate, 0.25), (momentum, 0.5)):
            variable.assign(new) if hasattr(variable, "assign") else variable.data.fill_(new)

    w = steps(rowwise.SM3(rate, momentum), between=change)
    assert value(w)[0] == pytest.approx(1 - 0.5 - 0.25 * (0.5 + 0.5 * 0.5**0.5))


def test_variables_act_in_a_compiled_fit_and_are_saved(tmp_path):
    rate, momentum = keras.Variable(0.1), keras.Variable(0.0)
    pairs = [(rowwise.SM3(rate), "*/embeddings"), (rowwise.SM3(rate, momentum), "dense*")]
    made = Recommender().compile(rowwise.CompositeOptimizer(pairs)).fit()
    momentum.assign(0.9)
    made.model.save(tmp_path / "m.keras")
    fit(copy := keras.saving.load_model(tmp_path / "m.keras"))
    assert_close(copy.weights, made.fit().model.weights, atol=1e-6)
    rate.assign(0.0)
    before = state(made.model)[:6]
    assert_close(made.fit().model.weights, before)


def test_a_tensor_that_is_out_of_range_or_has_several_values_is_refused():
    with pytest.raises(ValueError, match="momentum must be a number of 0 or more and below 1"):
        rowwise.SM3(0.1, tensor(1.0))
    with pytest.raises(ValueError, match="learning_rate must be a single number"):
        rowwise.SM3(ops.ones(2))


@pytest.mark.filterwarnings("error:Argument `decay`")
def test_yogis_decay_is_inverse_time_decay():
    optimizer = rowwise.Yogi(lr=0.1, decay=0.5)
    schedule = keras.optimizers.schedules.InverseTimeDecay(0.1, 1, 0.5)
    copy = rowwise.Yogi.from_config(optimizer.get_config())
    expected = steps(rowwise.Yogi(schedule), 3)
    assert_close([steps(optimizer, 3), steps(copy, 3)], [expected, expected], atol=1e-6)
    with pytest.raises(ValueError, match="decay must be a number of 0 or more"):
        rowwise.Yogi(decay=-1)
