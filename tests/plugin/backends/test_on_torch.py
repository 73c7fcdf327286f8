"""The row-sparse step on PyTorch, under `fit`, `torch.compile` and a plain loop."""

import copy
import io
from collections import Counter
from unittest.mock import patch

import keras
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rowwise
from rowwise.backends.active import backend
from rowwise.backends.torch_gradient import RowGradient
from tests.plugin.kit import OPTIMIZERS, assert_close, tensor, value

ROWS = 10_007
IDS = np.int32([[3, 9], [3, 5], [ROWS - 1, -1], [0, 9]])
LABELS = np.float32([1, 0, 1, 2])
aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("error:Each step of")


class Operations(TorchDispatchMode):
    """Records what reaches PyTorch's kernels."""

    def __init__(self):
        super().__init__()
        self.counts, self.largest_made, self.transfers = Counter(), 0, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if RowGradient in types:
            return NotImplemented
        if op is aten._local_scalar_dense.default and not args[0].is_cpu:
            self.transfers.append(op)
            return 0
        result = op(*args, **(kwargs or {}))
        given, made = ([x for x in tree_leaves(y) if torch.is_tensor(x)] for y in (args, result))
        if not op.is_view:
            self.counts[op] += 1
        if not op.is_view and not op._schema.is_mutable:
            self.largest_made = max([self.largest_made, *(x.numel() for x in made)])
        if any(x.is_cpu for x in (*given, *made)):
            self.transfers.append(op)
        return result


class Clicks(keras.Model):
    """With `stock`, the same model on Keras' `Embedding`, whose gradient is always dense."""

    def __init__(self, tables=2, stacked=False, stock=False):
        super().__init__()
        starts = [keras.initializers.RandomNormal(stddev=0.5, seed=i) for i in range(tables)]
        configs = [
            rowwise.TableConfig(f"t{i}", ROWS, 2, initializer=x) for i, x in enumerate(starts)
        ]
        self.names, self.stacked, self.stock = [table.name for table in configs], stacked, stock
        features = [rowwise.FeatureConfig(table.name, table) for table in configs]
        self.embed = (
            [keras.layers.Embedding(ROWS, 2, start) for start in starts]
            if stock
            else [rowwise.EmbeddingCollection(features, stacked=stacked)]
        )
        for layer in self.embed:
            layer.build(None)
        self.built = True

    def call(self, ids):
        columns = ids.unbind(1)
        if self.stock:
            rows = torch.cat(
                [f(x) * (x[:, None] >= 0) for f, x in zip(self.embed, columns, strict=True)], 1
            )
        elif self.stacked:
            rows = self.embed[0](ids).flatten(1)
        else:
            rows = torch.cat(
                list(self.embed[0](dict(zip(self.names, columns, strict=True))).values()), 1
            )
        return rows.sin().sum(1)

    def tables(self):
        return np.concatenate(self.get_weights())


def loss_of(model, ids=IDS):
    predicted = model(keras.ops.convert_to_tensor(ids), training=True)
    return ((predicted - tensor(LABELS)) ** 2).mean()


def loop_step(model, optimizer, loss=loss_of):
    model.zero_grad()
    loss(model).backward()
    with torch.no_grad():
        optimizer.apply([v.value.grad for v in model.trainable_weights], model.trainable_weights)


def reference(make=OPTIMIZERS["adam"], steps=2):
    model, optimizer = Clicks(stock=True), make()
    for _ in range(steps):
        loop_step(model, optimizer)
    return model.tables()


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("how", ["fit", "scaled", "loop"])
def test_the_step_is_right_and_makes_nothing_of_the_tables_size(how, stacked):
    model, optimizer = Clicks(stacked=stacked), OPTIMIZERS["adam"]()
    model.compile(
        keras.optimizers.LossScaleOptimizer(optimizer) if how == "scaled" else optimizer, "mse"
    )

    def step():
        loop_step(model, optimizer) if how == "loop" else model.train_on_batch(IDS, LABELS)

    step()
    with Operations() as seen:
        step()
    assert_close([model.tables()], [reference()], atol=1e-6)
    assert 0 < seen.largest_made < 100


def test_a_compiled_step_is_right_and_allocates_nothing_of_the_tables_size():
    torch.compiler.reset()
    model, optimizer = Clicks(), OPTIMIZERS["adam"]()
    step = torch.compile(loop_step, backend="aot_eager")
    step(model, optimizer)
    with torch.profiler.profile(profile_memory=True) as profile:
        step(model, optimizer)
    assert_close([model.tables()], [reference()], atol=1e-6)
    assert max(event.cpu_memory_usage for event in profile.events()) < ROWS


@pytest.mark.parametrize("clip", [{}, {"clipnorm": 0.1}, {"global_clipnorm": 0.1}], ids=str)
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_gpus_way_to_sum_repeats_trains_alike(kind, clip, monkeypatch):
    expected = reference(lambda: OPTIMIZERS[kind](**clip))
    monkeypatch.setattr(backend, "reading_waits", lambda _: True)
    model, optimizer = Clicks(), OPTIMIZERS[kind](**clip)
    for _ in range(2):
        loop_step(model, optimizer)
    assert_close([model.tables()], [expected], atol=1e-6)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("wrong", [-2, ROWS, 2**31 - 1])
def test_in_training_on_a_gpu_a_wrong_id_gives_nan_and_reaches_no_kernel(
    wrong, stacked, monkeypatch
):
    monkeypatch.setattr(backend, "reading_waits", lambda _: True)
    model, ids = Clicks(stacked=stacked), keras.ops.array([[1, 1], [1, wrong]])
    # On a CPU, `index_select` raises for any id outside the table, even a negative one.
    assert model(ids, training=True).isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match=f"'t1' takes ids from 0 to {ROWS - 1}, not {wrong}"):
        model(ids)


def second_step_on_a_device(optimizer, **options):
    """The meta device stands in for a GPU. Its tensors have no values, so no wait goes unseen."""
    # Keras must not know, or it would replace each tensor by a placeholder.
    with keras.device("meta"), patch.object(torch.Tensor, "is_meta", False):
        model, optimizer = Clicks(**options), optimizer()
        ids = torch.zeros((4, len(model.names)), dtype=torch.int32, device="meta")
        for _ in range(2):
            with Operations() as seen:
                loop_step(model, optimizer, lambda model: model(ids, training=True).sum())
    return seen


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_step_waits_for_nothing_and_copies_nothing_from_the_host(kind, stacked):
    def make():
        return rowwise.CompositeOptimizer([(OPTIMIZERS[kind](), "*")], global_clipnorm=1.0)

    seen = second_step_on_a_device(make, stacked=stacked)
    assert seen.counts[aten.index_copy_.default] and seen.transfers == []


@pytest.mark.parametrize(("stacked", "each"), [(True, 0), (False, 7)])
def test_the_kernels_that_one_more_table_costs(stacked, each):
    """A table of its own takes a lookup, a weighting each way, and 2 gathers and 2 scatters."""
    few, many = (
        second_step_on_a_device(OPTIMIZERS["adagrad"], tables=count, stacked=stacked).counts
        for count in (2, 12)
    )
    assert many.total() - few.total() == 10 * each, many - few


def test_the_optimizer_is_built_only_when_the_variables_change(monkeypatch):
    model, optimizer = Clicks(), rowwise.CompositeOptimizer([(OPTIMIZERS["adam"](), "*")])
    loop_step(model, optimizer)
    for each in (optimizer, *optimizer.optimizers):
        monkeypatch.setattr(each, "build", None)
    loop_step(model, optimizer)
    assert_close([model.tables()], [reference()], atol=1e-6)


def test_gradients_stay_sparse_when_they_are_added_up_clipped_and_zeroed():
    results = []
    for model in (Clicks(stock=True), Clicks()):
        optimizer = OPTIMIZERS["adam"]()
        for _ in range(2):
            model.zero_grad(set_to_none=False)
            loss_of(model).backward()
            (loss_of(model, IDS[::-1].copy()) + loss_of(model)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.apply([v.value.grad for v in model.weights], model.weights)
        results.append(model.tables())
    assert_close(results[:1], results[1:], atol=1e-6)


def test_a_gradient_that_a_hook_keeps_stays_sparse():
    model, kept = Clicks(), []
    model.weights[0].value.register_hook(kept.append)
    loop_step(model, OPTIMIZERS["adam"]())
    assert_close([model.tables(), *kept], [reference(steps=1), model.weights[0].value.grad], 1e-6)


def pytorchs_adam(model):
    loss_of(model).backward()
    torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
    torch.optim.Adam(model.parameters(), 0.1).step()
    return model.tables()


def keras_adam(model):
    model.compile(keras.optimizers.Adam(0.1, clipnorm=0.1), "mse")
    model.fit(IDS, LABELS, epochs=2, verbose=0)
    return model.tables()


def edited_and_read(model):
    loss_of(model).backward()
    table = model.weights[0].value
    table.grad[3] = 7
    table.grad.data.add_(1)
    torch.save(table.grad, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))
    return np.stack(
        [value(table.grad), table.grad.tolist(), value(copy.deepcopy(table.grad)), value(saved)]
    )


def second_derivative(model):
    table = model.weights[0].value
    (gradient,) = torch.autograd.grad(loss_of(model), table, create_graph=True)
    return value(torch.autograd.grad((gradient**2).sum(), table)[0])


def penalized(model):
    table = model.weights[0].value
    return value(torch.autograd.grad(loss_of(model) + (table**2).sum(), table)[0])


@pytest.mark.parametrize(
    "use", [pytorchs_adam, keras_adam, edited_and_read, second_derivative, penalized]
)
def test_any_other_code_sees_the_dense_gradient(use):
    assert_close([use(Clicks())], [use(Clicks(stock=True))], atol=1e-5)


def test_a_stateless_step_leaves_the_callers_tensors_alone():
    model, optimizer = Clicks(), OPTIMIZERS["adam"]()
    optimizer.build(model.weights)
    before, values = model.tables(), [variable.value for variable in model.weights]
    grads = torch.autograd.grad(loss_of(model), values)
    new, _ = optimizer.stateless_apply([v.value for v in optimizer.variables], grads, values)
    assert_close([model.tables(), torch.cat(new)], [before, reference(steps=1)], atol=1e-6)


def test_pytorchs_own_sparse_embedding_trains_as_under_its_adagrad():
    ours, theirs = (
        torch.nn.Embedding.from_pretrained(tensor(np.ones((9, 2))), False, sparse=True)
        for _ in "ab"
    )
    optimizer, variable = (
        rowwise.SparseOptimizer(rowwise.AdagradParameters(0.5)),
        keras.Variable(ours.weight),
    )
    for table in (ours, theirs):
        table(keras.ops.array([1, 4, 1])).square().sum().backward()
    optimizer.apply([ours.weight.grad], [variable])
    torch.optim.Adagrad(theirs.parameters(), 0.5, initial_accumulator_value=0.1, eps=0).step()
    assert_close([ours.weight], [theirs.weight], atol=1e-6)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_tensors_id_past_32_bits_does_not_wrap_into_range(as_matrix):
    layer = rowwise.EmbeddingCollection(
        [rowwise.FeatureConfig("f", rowwise.TableConfig("t", 5, 2))]
    )
    ids = torch.tensor([[1], [2**32 + 1]])
    with pytest.raises(ValueError, match="'f' takes ids from 0 to 4, not 4294967297"):
        layer(ids if as_matrix else {"f": ids})


def test_assigning_to_a_gradients_data_replaces_it():
    model = Clicks(tables=1)
    model(torch.tensor([[1], [1]])).sum().backward()
    (table,) = model.parameters()
    table.grad.data = table.grad.data * 2
    assert table.grad.ids.tolist() == [1, 1]
    expected = table.grad.clamp(-0.01, 0.01)
    table.grad.data = expected.clone()
    assert table.grad.tolist() == expected.tolist() and expected.any()


def test_pytorchs_own_objects_are_refused_with_the_way_to_wrap_them():
    embedding = torch.nn.Embedding(3, 2)
    with pytest.raises(TypeError, match="Wrap a PyTorch parameter"):
        rowwise.Yogi().apply([torch.ones(3, 2)], [embedding.weight])
    with pytest.raises(TypeError, match="A PyTorch Embedding is not a selector"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), embedding)])
