import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rowwise
from rowwise.settings.stock import STOCK
from tests.plugin.kit import (
    OPTIMIZERS,
    Recommender,
    assert_close,
    dense,
    sparse,
    table,
    tensor,
    value,
)

SHAPE = (6, 2)


@settings(max_examples=10)
@given(
    kinds=st.lists(st.sampled_from(sorted(OPTIMIZERS)), min_size=3, max_size=3),
    owners=st.lists(st.integers(0, 2), min_size=4, max_size=4),
    calls=st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=1, max_size=3),
)
def test_equals_its_children_alone_whatever_subsets_the_calls_carry(kinds, owners, calls):
    inside, alone = ([table(f"v{index}") for index in range(4)] for _ in range(2))
    globs = [[f"v{i}" for i, owner in enumerate(owners) if owner == child] for child in range(3)]
    children, twins = ([OPTIMIZERS[kind]() for kind in kinds] for _ in range(2))
    composite = rowwise.CompositeOptimizer(list(zip(children, globs, strict=True)))
    gradient = sparse([[0.5, -1], [0.25, 2], [1, 1]], [1, 1, 4], SHAPE)
    for call in calls:
        composite.apply([gradient] * len(call), [inside[index] for index in call])
        for child, twin in enumerate(twins):
            share = [alone[index] for index in call if owners[index] == child]
            twin.apply([gradient] * len(share), share)
    assert_close(inside, alone)
    assert_close([c.iterations for c in composite.optimizers], [t.iterations for t in twins])
    assert int(composite.iterations) == len(calls)


@pytest.mark.parametrize("name", [kind.__name__ for kind in STOCK.values()])
def test_a_stock_child_gets_repeats_summed_and_takes_new_variables(name):
    inside, alone = ([table("embeddings"), table("kernel")] for _ in range(2))
    composite = rowwise.CompositeOptimizer([(getattr(keras.optimizers, name)(0.1), "*")])
    stock = getattr(keras.optimizers, name)(0.1)
    stock.build(alone)
    values = [[0.5, -1.0], [0.25, 0.5], [1.0, 2.0]]
    for count, ids in ((1, [1, 1, 3]), (2, [0, 3, 3]), (2, [3, 3, 3])):
        composite.apply([sparse(values, ids, SHAPE)] * count, inside[:count])
        stock.apply([dense(values, ids, SHAPE)] * count, alone[:count])
    assert_close(inside, alone, atol=1e-6)
    assert len(composite.optimizers[0].variables) == len(stock.variables)


def test_its_own_clipping_sees_all_gradients_with_repeats_summed():
    a, b = table("a", [[0.0]]), table("b", [0.0])
    sgd = keras.optimizers.SGD
    composite = rowwise.CompositeOptimizer([(sgd(1.0), a), (sgd(1.0), b)], global_clipnorm=1.0)
    composite.apply([sparse([[1], [2]], [0, 0], (1, 1)), tensor([4])], [a, b])
    assert_close([a, b], [-0.6, -0.8], atol=1e-6)


def test_a_callable_may_select_nothing():
    a = table("a")
    composite = rowwise.CompositeOptimizer([(rowwise.Yogi(), a), (rowwise.SM3(), list)])
    composite.apply([tensor(np.ones(SHAPE))], [a])
    assert [int(child.iterations) for child in composite.optimizers] == [1, 0]


def test_a_faulty_layout_is_refused_by_name_before_any_update():
    a, b = table("a", 1.0), table("b", 1.0)
    grads = [tensor(1.0)] * 2
    with pytest.raises(ValueError, match=r"a has two owners: .*'\*'.* and .*variable a"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), "*"), (rowwise.SM3(), a)]).apply(grads, [a, b])
    with pytest.raises(ValueError, match=r"No optimizer owns b.*selects 'a'"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), "a")]).apply(grads, [a, b])
    with pytest.warns(UserWarning, match="'typo' of .* matches none of: a"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), ["a", "typo"])]).build([a])
    assert value(a) == 1.0


def test_what_cannot_work_is_refused_with_the_reason():
    yogi = rowwise.Yogi()
    cases = {
        "at least one": ([], {}),
        "given twice": ([(yogi, "a"), (rowwise.DropStaleGradientOptimizer(yogi, 0), "b")], {}),
        "only the outermost": ([(keras.optimizers.LossScaleOptimizer(rowwise.SM3()), "*")], {}),
        "Set that on its children": ([(yogi, "*")], {"use_ema": True}),
    }
    for reason, (pairs, options) in cases.items():
        with pytest.raises(ValueError, match=reason):
            rowwise.CompositeOptimizer(pairs, **options)


def test_the_summary_and_get_slot_reach_every_child():
    made = Recommender().compile()
    optimizer, lines = made.optimizer, []
    optimizer.build(made.model.trainable_variables)
    assert tuple(optimizer.get_slot(made.head.kernel, "velocity").shape) == (3, 1)
    assert tuple(optimizer.get_slot(made.hidden.kernel, "accumulator_0").shape) == (6,)

    optimizer.summary(lines.append)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines[0].splitlines()}
    users, adam = made.leaves["users"].name, made.leaves["head"].name
    assert rows[made.users.weights[0].path] == f"(12, 3) {users} accumulator 144 B"
    assert rows[made.head.bias.path] == f"(1,) {adam} momentum, velocity 8 B"
    assert rows["Total"] == f"{4 * (36 + 48 + 27 + 3 + 8)} B"


def test_an_exclusion_from_weight_decay_reaches_the_children():
    a, b = table("a", 1.0), table("b", 1.0)
    composite = rowwise.CompositeOptimizer([(rowwise.SM3(1.0, weight_decay=0.5), "*")])
    composite.exclude_from_weight_decay([a])
    composite.apply([tensor(0.0)] * 2, [a, b])
    assert_close([a, b], [1, 0.5])
