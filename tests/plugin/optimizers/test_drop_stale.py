import keras
import pytest

import rowwise
from tests.plugin.kit import assert_close, compiled, sparse, table, tensor, value

KNOWN = [(1, 0, 1, 0), (1, -1, 0, 1), (2, 0, 1, 1), (2, 1, 2, 0), (3, 0, 1, 2), (3, 1, 2, 1)]


@pytest.mark.parametrize("compile_it", [False, True])
@pytest.mark.parametrize(("workers", "limit", "step", "dropped"), KNOWN)
def test_workers_that_all_read_step_zero(workers, limit, step, dropped, compile_it):
    w = table(rows=[0.0, 1.0])
    optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(1.0), limit)
    optimizer.build([w])

    def apply(read):
        optimizer.apply([tensor([-1, -1])], [w], computed_at=read)

    apply = compiled(apply, [w, *optimizer.variables]) if compile_it else apply
    for read in [optimizer.read_step() for _ in range(workers)]:
        apply(read)
    assert (int(optimizer.iterations), int(optimizer.stale_count)) == (step, dropped)
    assert float(optimizer.stale_share) == pytest.approx(dropped / (step + 1))
    assert value(w).tolist() == [step, step + 1]


def test_a_dropped_gradient_changes_no_slot_and_an_undated_one_is_never_dropped():
    w, inner = table("embeddings"), rowwise.Yogi()
    optimizer = rowwise.DropStaleGradientOptimizer(rowwise.CompositeOptimizer([(inner, w)]), -1)
    gradient = sparse([[1, 1], [1, 1]], [2, 2], (6, 2))
    optimizer.apply_gradients([(gradient, w)])
    before = [value(variable) for variable in (w, *inner.variables)]
    optimizer.apply_gradients([(gradient, w)], computed_at=optimizer.read_step())
    assert_close([w, *inner.variables], before)
    assert (int(optimizer.iterations), int(optimizer.stale_count)) == (1, 1)
    assert value(optimizer.get_slot(w, "m"))[2] == pytest.approx([0.2, 0.2])


def test_a_live_step_or_a_fractional_limit_is_refused():
    optimizer = rowwise.DropStaleGradientOptimizer(rowwise.Yogi(), 0)
    with pytest.raises(TypeError, match="read_step"):
        optimizer.apply([tensor([1])], [table(rows=[1])], computed_at=optimizer.iterations)
    with pytest.raises(ValueError, match="whole number"):
        rowwise.DropStaleGradientOptimizer(rowwise.Yogi(), 0.5)
