"""A worker that has both runtimes, by borrowing JAX from the plugin's test environment."""

import sys
from pathlib import Path

import pytest

from tests.acceptance.processes import environment, serving
from tests.servers import missing

pytestmark = pytest.mark.long

SHARDED = {"distribution": {"strategy": "sharded"}}


def test_a_job_that_needs_jax_says_what_to_install(api, train):
    assert train(api.submit(SHARDED))["error"].endswith('pip install ".[service-jax]"')


def test_a_job_takes_the_runtime_that_it_needs_and_a_checkpoint_moves_between_them(tmp_path):
    if not (packages := list(Path(sys.prefix, "jax").glob("lib/*/site-packages"))):
        missing("It needs the JAX environment that make test-jax installs.")
    env = environment(tmp_path) | {"PYTHONPATH": str(packages[0])}
    with serving(tmp_path, env, workers=1) as (_, api):
        whole, first = api.submit(), api.wait(api.submit({"training": {"epochs": 1}}))
        second = api.wait(api.restore(first, overrides=SHARDED | {"training": {"epochs": 2}}))
        back = {"distribution": None, "training": {"epochs": 3}}
        third = api.wait(api.restore(second, overrides=back))
        assert [job["runtime"] for job in (first, second, third)] == [
            "tensorflow",
            "jax",
            "tensorflow",
        ]
        for job, change in ((second, "tensorflow to jax"), (third, "jax to tensorflow")):
            warning = api.list(job, "events")
            assert f"runtime, from {change}" in str(warning) and "Last bits" in str(warning)
        assert third["metrics"] == pytest.approx(api.get(whole)["metrics"], abs=1e-5)
