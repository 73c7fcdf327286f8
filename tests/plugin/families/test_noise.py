import numpy as np
from keras import ops

from rowwise.families.base import Inputs


def dropped(keys, name, rate=0.25):
    inputs = Inputs(None, None, (), key=None if keys is None else ops.array(keys, "int32"))
    x = ops.ones((400 if keys is None else len(keys), 50))
    return ops.convert_to_numpy(inputs.dropout(ops, x, rate, name))


def test_dropout_zeroes_its_share_independently_and_keeps_the_mean():
    first, second = (dropped(np.arange(400), name) for name in ("a", "b"))
    assert np.allclose(np.unique(first), [0, 4 / 3]) and abs(first.mean() - 1) < 0.02
    for one, other in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.03


def test_an_examples_mask_depends_on_its_key_alone_and_is_the_same_on_every_backend():
    assert (dropped([5, 9], "a")[1] == dropped([9], "a")[0]).all()
    assert np.flatnonzero(dropped([9], "a")[0] == 0).tolist()[:6] == [0, 3, 7, 12, 14, 24]


def test_nothing_is_dropped_outside_training():
    assert (dropped(None, "a") == 1).all()
