import dataclasses

import pytest

from rowwise import SM3, AdagradParameters, StochasticGradientDescentParameters, TableConfig, Yogi


@pytest.mark.parametrize("limit", ["clip_gradient_min", "clip_gradient_max"])
def test_a_gradient_limit_of_zero_still_needs_accumulation(limit):
    with pytest.raises(ValueError, match="needs gradient accumulation"):
        AdagradParameters(0.1, use_gradient_accumulation=False, **{limit: 0.0})
    assert StochasticGradientDescentParameters(0.1, **{limit: 0.0}).use_gradient_accumulation
    assert not StochasticGradientDescentParameters(0.1).use_gradient_accumulation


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
