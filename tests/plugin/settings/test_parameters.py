import dataclasses

import pytest

from rowwise import SM3, AdagradParameters, StochasticGradientDescentParameters, TableConfig, Yogi
from tests.plugin.kit import PARAMETERS


@pytest.mark.parametrize("limit", ["clip_gradient_min", "clip_gradient_max"])
@pytest.mark.parametrize("name", sorted(PARAMETERS.keys() - {"sgd"}))
def test_a_gradient_limit_of_zero_still_needs_accumulation(name, limit):
    with pytest.raises(ValueError, match="needs gradient accumulation"):
        dataclasses.replace(PARAMETERS[name], use_gradient_accumulation=False, **{limit: 0.0})


def test_sgd_accumulates_exactly_when_it_has_a_gradient_limit():
    assert StochasticGradientDescentParameters(0.1, clip_gradient_min=0.0).use_gradient_accumulation
    assert not StochasticGradientDescentParameters(0.1).use_gradient_accumulation


@pytest.mark.parametrize(
    ("name", "field", "wrong"),
    [
        ("proximal_adagrad", "initial_accumulator", 0),
        ("proximal_adagrad", "l1_regularization_strength", -1),
        ("adam", "beta1", 1),
        ("adam", "epsilon", 0),
        ("ftrl", "learning_rate_power", 0.5),
        ("ftrl", "initial_accumulator_value", -1),
        ("ftrl", "learning_rate", 0),
        ("proximal_yogi", "beta2", 1),
        ("momentum", "use_nesterov", "yes"),
        ("rmsprop", "rho", 2),
        ("adagrad_momentum", "exponent", 0),
    ],
)
def test_each_rule_checks_its_own_arguments(name, field, wrong):
    with pytest.raises(ValueError, match=field):
        dataclasses.replace(PARAMETERS[name], **{field: wrong})


def test_adam_that_is_not_lazy_needs_accumulation():
    with pytest.raises(ValueError, match="not lazy needs gradient accumulation"):
        dataclasses.replace(PARAMETERS["adam"], lazy_adam=False, use_gradient_accumulation=False)


def test_one_error_names_every_fault():
    with pytest.raises(ValueError, match=r"learning_rate.*initial_accumulator.*clip_weight_min"):
        AdagradParameters(float("nan"), 0, clip_weight_min=1, clip_weight_max=0)


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: Yogi(beta2=1.0), "beta2"),
        (lambda: Yogi(activation="relu"), "activation"),
        (lambda: SM3(0.1, momentum=-0.1), "momentum"),
        (lambda: TableConfig("t", 0, 4), "vocabulary_size"),
        (lambda: TableConfig("t", 4, 4, "max"), "combiner"),
    ],
)
def test_constructors_refuse_values_out_of_range(make, field):
    with pytest.raises(ValueError, match=f"{field} must be"):
        make()


def test_parameters_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        AdagradParameters(0.1).learning_rate = 1.0
