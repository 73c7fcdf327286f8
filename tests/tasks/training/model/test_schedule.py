import pytest

from rowwise_tasks.spec.job import Schedule
from rowwise_tasks.training.model.schedule import ScheduledRate


@pytest.mark.parametrize(
    ("arguments", "rates"),
    [
        ({"warmup_steps": 4}, {0: 0.5, 2: 1.5, 3: 2, 99: 2}),
        ({"type": "linear", "warmup_steps": 2}, {0: 1, 2: 2, 6: 1, 9: 0.25}),
        ({"type": "cosine", "final_fraction": 0.5, "decay_steps": 3}, {0: 2, 1: 1.75, 3: 1, 9: 1}),
        ({"type": "exponential", "final_fraction": 0.01}, {0: 2, 5: 0.2, 10: 0.02}),
    ],
)
def test_a_rate_follows_its_formula(arguments, rates):
    rate = ScheduledRate(2, Schedule(**arguments), total_steps=10)
    assert {step: float(rate(step)) for step in rates} == pytest.approx(rates, rel=1e-5)


def test_each_optimizer_of_a_job_follows_its_own(api, train):
    """One step into a warm-up of four, a rate is a quarter of its peak."""
    warm = {"schedule": {"warmup_steps": 4}}
    one_step = {"training": {"max_steps": 1}, "optimizer": {"dense": {"type": "sgd"}}}
    rates = {"tables": warm | {"learning_rate": 1}, "dense": warm | {"learning_rate": 0.5}}
    quartered = {"tables": {"learning_rate": 0.25}, "dense": {"learning_rate": 0.125}}
    jobs = [train(api.submit(one_step, {"optimizer": each})) for each in (rates, quartered)]
    assert jobs[0]["metrics"] == pytest.approx(jobs[1]["metrics"], rel=1e-6)
