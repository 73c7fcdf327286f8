"""Each family against its paper's formula, written out for one example at a time."""

from itertools import combinations

import numpy as np
import pytest
from keras import ops

from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.registry import family_named
from rowwise.families.tasks import BINARY

FEATURES, WIDTH, NUMBERS = 3, 4, 2


def relu(x):
    return np.maximum(x, 0)


def dense(w, layer, x):
    return x @ w[f"{layer}/kernel"] + w[f"{layer}/bias"]


def deepfm(w, rows, biases, x):
    vectors = [*rows, *(x[:, None] * w["numeric/factors"])]
    machine = (
        biases.sum() + x @ w["numeric/kernel"] + sum(a @ b for a, b in combinations(vectors, 2))
    )
    return machine + dense(w, "output", relu(dense(w, "hidden_0", np.append(rows, x))))


def crossed(w, first):
    x = first
    for layer in ("cross_0", "cross_1"):
        matrix = w.get(f"{layer}/down/kernel", np.eye(len(x))) @ w[f"{layer}/kernel"]
        x = first * (x @ matrix + w[f"{layer}/bias"]) + x
    return x


def parallel_dcn(w, rows, _, x):
    first = np.append(rows, x)
    return dense(w, "output", np.append(crossed(w, first), relu(dense(w, "hidden_0", first))))


def stacked_dcn(w, rows, _, x):
    return dense(w, "output", relu(dense(w, "hidden_0", crossed(w, np.append(rows, x)))))


def dlrm(w, rows, _, x):
    bottom = relu(dense(w, "bottom_1", relu(dense(w, "bottom_0", x))))
    vectors = [bottom, *rows]
    pairs = [vectors[i] @ vectors[j] for i in range(len(vectors)) for j in range(i)]
    return dense(w, "output", relu(dense(w, "hidden_0", np.append(bottom, pairs))))


@pytest.mark.parametrize(
    ("name", "arguments", "formula"),
    [
        ("deepfm", {}, deepfm),
        ("dcn", {}, parallel_dcn),
        ("dcn", {"structure": "stacked", "rank": 2}, stacked_dcn),
        ("dlrm", {"bottom_units": [6]}, dlrm),
    ],
)
def test_a_family_scores_as_its_paper_says(name, arguments, formula):
    family, rng = family_named(name)(hidden_units=[5], **arguments), np.random.default_rng(0)
    features = {str(index): "t" for index in range(FEATURES)}
    model = Architecture(family, BINARY, {"t": TableShape(9, WIDTH)}, features, NUMBERS)

    def draw(*shape):
        return rng.normal(0, 0.5, shape).astype("f")

    weights = {path: draw(*shape) for path, shape in model.dense_shapes().items()}
    rows, biases, numbers = draw(6, FEATURES, WIDTH), draw(6, FEATURES), draw(6, NUMBERS)
    inputs = {"embeddings": rows.reshape(6, -1), "bias": biases, "numeric": numbers}
    tensors = ({k: ops.convert_to_tensor(x) for k, x in each.items()} for each in (weights, inputs))
    found = model.score(ops, next(tensors), **next(tensors))
    named = {path.removeprefix("dense/"): value for path, value in weights.items()}
    expected = [formula(named, *example)[0] for example in zip(rows, biases, numbers, strict=True)]
    np.testing.assert_allclose(ops.convert_to_numpy(found), expected, rtol=1e-4, atol=1e-5)
