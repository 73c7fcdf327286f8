import copy

import pytest

from benchmarks.gpu import devices, vectors

CASE = vectors.CASES[0]


def test_a_trajectory_that_is_followed_passes():
    assert vectors.replay("cpu", [CASE])[:2] == ("1 of 1 trajectories pass on the CPU", True)


@pytest.mark.parametrize("error", [3 * vectors.TOLERANCE, float("nan")])
def test_one_wrong_weight_in_an_early_step_is_a_miss(error):
    case = copy.deepcopy(CASE)
    case["steps"][2]["weights"][0][0] += error
    assert vectors.replay("cpu", [case])[:2] == ("0 of 1 trajectories pass on the CPU", False)


def test_the_cpu_never_stands_in_for_a_gpu():
    with pytest.raises(devices.WrongDevice, match="JAX sees no GPU"):
        devices.describe_jax("gpu")
    with pytest.raises(devices.WrongDevice, match="must be on gpu, but are on cpu"):
        vectors.replay("gpu", [CASE])
