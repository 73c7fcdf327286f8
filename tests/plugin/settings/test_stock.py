import inspect
import math

import keras
import numpy as np
import pytest

from rowwise.settings.stock import STOCK


def test_every_stock_optimizer_is_listed():
    wrappers = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}
    names = {name for name, _ in inspect.getmembers(keras.optimizers, inspect.isclass)}
    assert {name.lower() for name in names - wrappers} == set(STOCK)


@pytest.mark.parametrize("kind", STOCK.values(), ids=STOCK)
def test_arguments_and_defaults_are_those_of_keras(kind):
    parameters = inspect.signature(getattr(keras.optimizers, kind.__name__)).parameters
    taken = parameters.keys() - {"kwargs", *kind.refused}
    assert kind().arguments() == {name: parameters[name].default for name in taken}


@pytest.mark.parametrize(
    "settings",
    [
        *(kind() for kind in STOCK.values()),
        STOCK["adam"](amsgrad=True),
        STOCK["sgd"](momentum=0.9),
        STOCK["rmsprop"](momentum=0.9, centered=True),
    ],
    ids=lambda settings: type(settings).__name__,
)
def test_the_slots_that_we_count_cover_those_of_keras(settings):
    optimizer = getattr(keras.optimizers, type(settings).__name__)(**settings.arguments())
    optimizer.build([keras.Variable(np.zeros((50, 20), "f"), name="embeddings")])
    kept = sum(math.prod(v.shape) for v in optimizer.variables if len(v.shape))
    assert kept <= 1000 * settings.copies < kept + 1000
