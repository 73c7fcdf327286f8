import json
import multiprocessing
import os
import shutil
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest

from examples import movielens
from tests.acceptance import coordinator
from tests.acceptance.processes import descendants, environment, has_ended, running, serving
from tests.api import until
from tests.servers import missing

NODE = "rowwise_tasks.training.runtimes.tensorflow.parameter_servers.node"

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="A local cluster needs Linux."),
]


def messages(api, job, kind):
    return [event["message"] for event in api.list(job, "events") if event["kind"] == kind]


def goes_on(api, job, steps):
    goal = api.get(job)["iterations"] + steps
    now = api.wait(job, lambda now: now["iterations"] > goal or now["ended_at"])
    assert now["status"] == "running", now["error"]
    return now


@pytest.fixture(scope="module")
def coordinator_process(tmp_path_factory):
    with patch.dict(os.environ, environment(tmp_path_factory.mktemp("cluster")), clear=True):
        os.environ["GRPC_FAIL_FAST"] = "use_caller"
        pool = multiprocessing.get_context("spawn").Pool(1)
    with pool:  # Leaving kills the process, whose TensorFlow would otherwise wait for the nodes.
        yield pool


@pytest.mark.parametrize(
    "check",
    [
        coordinator.only_loopback_reaches_the_nodes,
        coordinator.workers_that_all_read_step_zero_give_the_known_values,
        coordinator.a_users_own_loop_counts_every_step_under_contention,
        coordinator.steps_taken_in_turn_equal_one_process,
        coordinator.overlapping_steps_lose_no_update_and_send_only_their_rows,
        coordinator.a_worker_that_dies_before_its_result_is_copied_loses_no_step,
    ],
)
def test_on_a_real_cluster(coordinator_process, check):
    if not shutil.which("ss"):
        missing("Counting a socket's bytes needs ss, of iproute2.")
    coordinator_process.apply_async(coordinator.run, [check]).get(timeout=600)


def test_movielens_on_a_local_cluster_that_loses_a_worker_ends_near_one_process(tmp_path):
    spec = json.loads(movielens.write(tmp_path).read_text())
    with serving(tmp_path, environment(tmp_path), workers=1) as (server, api):
        for split in ("train", "validation"):
            spec["data"][split] = api.upload((tmp_path / spec["data"][split]).read_bytes())
        alone = api.wait(api.call("POST", "/v1/jobs", 202, json=spec))
        spec["distribution"] = {"strategy": "parameter_server", "servers": 2, "staleness": 0}
        job = api.call("POST", "/v1/jobs", 202, json=spec)
        goes_on(api, job, 200)
        nodes = descendants(server, NODE)
        next(node for node in nodes if "worker" in node.cmdline()).kill()
        nodes += until(lambda: [new for new in descendants(server, NODE) if new not in nodes])
        job = api.wait(job)
        assert (job["status"], job["attempt"], len(nodes)) == ("succeeded", 1, 5)
        assert job["iterations"] + job["stale_count"] == alone["iterations"]
        assert job["iterations"] == job["total_iterations"] < alone["iterations"]
        assert job["metrics"]["rmse"] == pytest.approx(alone["metrics"]["rmse"], abs=0.02)
        until(lambda: all(map(has_ended, nodes)))

        longer = {"distribution": None, "training": {"epochs": 9}}
        restored = api.wait(api.restore(job, overrides=longer))
        assert restored["stale_count"] == job["stale_count"]
        assert restored["stale_share"] == job["stale_count"] / (restored["iterations"] + 1)
        assert restored["iterations"] == job["iterations"] + alone["iterations"] // 8


@contextmanager
def operators_cluster(folder):
    """Yields the environment, and a function that starts a node and gives its real process."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        chief, *others = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    cluster = {"chief": [chief], "worker": others[:2], "ps": others[2:]}
    env = environment(folder, cluster=json.dumps(cluster), lease_seconds=10)
    env |= {"http_proxy": f"http://127.0.0.1:{proxy}", "no_proxy": ""}  # Nothing listens there.
    with ExitStack() as stack:

        def start(role, index):
            command = stack.enter_context(running(env, "node", role, str(index)))
            return until(lambda: descendants(command, NODE))[0]

        yield env, start


def test_an_operators_cluster_drops_a_slow_workers_gradients_and_outlives_kills(tmp_path):
    with operators_cluster(tmp_path) as (env, start), serving(tmp_path, env, 1) as (_, api):
        first, server, _, worker = (start(role, i) for role in ("ps", "worker") for i in (0, 1))
        distribution = {"strategy": "parameter_server", "workers": 3, "staleness": 4}
        training = {"epochs": 10**6, "checkpoint_every_steps": 50, "eval_every_steps": 70}
        job = api.submit({"distribution": distribution, "training": training})
        dropped = goes_on(api, job, 60)["stale_count"]
        assert "cluster has 2" in messages(api, job, "warning")[0]

        def pausing_drops_a_gradient():
            worker.suspend()
            time.sleep(0.5)
            worker.resume()
            return api.get(job)["stale_count"] > dropped + 1

        until(pausing_drops_a_gradient)
        dropped = api.get(job)["stale_count"]
        worker.kill()
        assert goes_on(api, job, 160)["attempt"] == 1  # Past evaluations and checkpoints.

        server.kill()
        api.wait(job, lambda now: now["attempt"] == 2)
        assert "parameter server was lost" in messages(api, job, "queued")[1]
        start("ps", 1), start("worker", 1)
        until(lambda: messages(api, job, "resumed"))
        assert goes_on(api, job, 60)["stale_count"] >= dropped
        api.cancel(job)
        job = api.wait(job)
        assert job["status"] == "cancelled"
        assert api.list(job, "checkpoints")[-1]["iterations"] == job["iterations"]

        users = {"ids": "hash", "vocabulary_size": 10_000_000}  # 200 MB on each server.
        large = {"embedding": {"tables": {"users": users}}, "training": {"max_steps": 2}}
        held = []
        for _ in range(2):
            job = api.wait(api.submit(large, {"distribution": distribution}))
            assert job["status"] == "succeeded"
            held.append(first.memory_info().rss)
        until(lambda: first.memory_info().rss < held[0] + (100 << 20), seconds=20)
