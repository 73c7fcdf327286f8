"""Checks on a real local cluster. They run in a process of their own, which joins it for good."""

import re
import socket
import subprocess
import traceback
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorflow.python.distribute.coordinator.values import RemoteValueImpl

import rowwise
from rowwise.families.architecture import TableShape
from rowwise.families.factorization import Factorization
from rowwise.families.tasks import BINARY
from rowwise.settings.optimizers import YogiSettings
from rowwise_tasks.config import Config, host_and_port
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.asynchronous import ClusterLearner
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.cluster import Cluster
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.nodes import LocalNodes
from rowwise_tasks.worker.hardware import Hardware
from tests.acceptance.processes import has_ended
from tests.api import until
from tests.plugin.optimizers.test_drop_stale import KNOWN
from tests.tasks.training import kit


def only_loopback_reaches_the_nodes(_, nodes):
    spec = nodes.spec
    own = [
        a.address
        for each in psutil.net_if_addrs().values()
        for a in each
        if a.family == socket.AF_INET
    ]
    for address in (*spec.chief, *spec.worker, *spec.ps):
        for host in (host for host in own if not host.startswith("127.")):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((host, host_and_port(address)[1]), 5)


def guarded(cluster, inner, limit):
    with cluster.strategy.scope():
        w = keras.Variable(np.array([0, 1], "f"))
        optimizer = rowwise.DropStaleGradientOptimizer(inner(), limit)
        optimizer.build([w])
    return w, optimizer


def workers_that_all_read_step_zero_give_the_known_values(cluster, _):
    for workers, limit, step, dropped in KNOWN:
        w, optimizer = guarded(cluster, lambda: keras.optimizers.SGD(1.0), limit)
        read, apply = tf.function(optimizer.read_step), tf.function(optimizer.apply)
        devices, reads = [f"/job:worker/task:{index}" for index in range(workers)], []
        for device in devices:
            with tf.device(device):
                reads.append(read().numpy())
        for device, computed_at in zip(devices, reads, strict=True):
            with tf.device(device):
                apply([-tf.ones(2)], [w.value], tf.constant(computed_at))
        assert [int(counter.numpy()) for counter in optimizer.counters()] == [step, dropped]
        assert w.numpy().tolist() == [step, step + 1]


def a_users_own_loop_counts_every_step_under_contention(cluster, _):
    def child():
        return rowwise.CompositeOptimizer([(keras.optimizers.SGD(1.0), "*")])

    w, optimizer = guarded(cluster, child, 0)

    def step():
        optimizer.apply([0 * w - 1], [w], computed_at=optimizer.read_step())

    coordinator = tf.distribute.coordinator.ClusterCoordinator(cluster.strategy)
    run = tf.function(lambda: cluster.strategy.run(step))
    for _ in range(150):
        coordinator.schedule(run)
    coordinator.join()
    applied, dropped = (int(counter.numpy()) for counter in optimizer.counters())
    assert applied + dropped == 150 and dropped > 0
    assert [
        int(each.iterations.numpy()) for each in (*optimizer.wrappers(), *optimizer.leaves())
    ] == [applied] * 3
    assert w.numpy().tolist() == [applied, applied + 1]
    with cluster.strategy.scope():
        (yogi := rowwise.Yogi()).build([w])
    assert {yogi.get_slot(w, slot).value.device for slot in "mv"} == {w.value.device}


class OneAtATime(ClusterLearner):
    def submit(self, batch):
        return super().submit(batch) + self.drain()


def steps_taken_in_turn_equal_one_process(cluster, _):
    layout = kit.layout_for(kit.MLP, YogiSettings())
    learner = OneAtATime(kit.MLP, layout, kit.initial_weights(kit.MLP), cluster, staleness=0)
    kit.assert_trains_as_one_cpu(learner, kit.MLP, layout, kit.bag_batches([33, 1], 33))


def overlapping_steps_lose_no_update_and_send_only_their_rows(cluster, nodes):
    """With a saturated sigmoid, each step moves each bias that it looks up by the same amount."""
    tables = dict.fromkeys(kit.TABLES, TableShape(1_000_000, 4))
    architecture = replace(kit.FACTORIZATION, family=Factorization(), task=BINARY, tables=tables)
    layout = kit.layout_for(architecture, rowwise.StochasticGradientDescentParameters(2**-7))
    learner = ClusterLearner(architecture, layout, kit.initial_weights(architecture), cluster, 1)
    learner.variables.shards[0].dense["dense/output/bias"].assign([1000.0])
    batch = next(kit.batches([1], 1))._replace(labels=np.zeros(1, "f"))
    outcomes, before = learner.submit(batch) + learner.drain(), nodes_traffic(nodes)
    outcomes += [each for _ in range(149) for each in learner.submit(batch)] + learner.drain()
    assert (nodes_traffic(nodes) - before) / 149 < 100_000  # The tables have 60 MB.
    applied = sum(outcome.is_applied for outcome in outcomes)
    assert [int(x.numpy()) for x in learner.guard.counters()] == [applied, 150 - applied]
    assert [shard.optimizers.iterations() for shard in learner.variables.shards] == [
        {"all": applied}
    ] * 2
    for table, row in zip(kit.FEATURES.values(), batch.ids[0], strict=True):
        biases = next(learner.variables.slices(f"tables/{table}/bias"))
        assert biases[row, 0] == -applied * 2**-7


def a_worker_that_dies_before_its_result_is_copied_loses_no_step(cluster, _):
    layout = kit.layout_for(kit.MLP, YogiSettings())
    learner = OneAtATime(kit.MLP, layout, kit.initial_weights(kit.MLP), cluster)
    copy, killed = RemoteValueImpl._copy_to_local, []

    def kill_and_copy(result):
        if not killed:
            task = str(tf.DeviceSpec.from_string(result._values[0].device).task)
            children = psutil.Process().children()
            killed.extend(x for x in children if x.cmdline()[-2:] == ["worker", task])
            killed[0].kill()
            until(lambda: has_ended(killed[0]))
        return copy(result)

    with patch.object(RemoteValueImpl, "_copy_to_local", kill_and_copy):
        (outcome,) = learner.submit(next(kit.batches([1], 1)))
    assert killed and outcome.is_applied


def nodes_traffic(nodes):
    """The bytes that the servers have sent and received."""
    ports = " or ".join(f"sport = :{host_and_port(address)[1]}" for address in nodes.spec.ps)
    listed = subprocess.check_output(["ss", "--tcp", "--info", ports], text=True)
    counts = re.findall(r"bytes_(?:sent|received):(\d+)", listed)
    assert counts
    return sum(map(int, counts))


@cache
def cluster_and_nodes():
    nodes = LocalNodes(Config.load(), [Hardware()] * 3, 2)  # They end with this process.
    return Cluster(nodes.spec, "cpu", 180, nodes.tend), nodes


def run(check):
    try:
        check(*cluster_and_nodes())
    except BaseException:  # Neither pytest's failures nor TensorFlow's errors would reach the test.
        raise AssertionError(traceback.format_exc()) from None
