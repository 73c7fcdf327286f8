"""Grows boosted trees with LightGBM, and converts them to a `Forest`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.inference.trees import Forest
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec

_PATIENCE = 50
"""Boosting stops once this many trees in a row have not lowered the validation loss."""
_CELLS_A_THREAD = 2_000_000
"""On fewer inputs than this, another thread would spend its time waiting."""
_FIXED = {
    "feature_fraction": 0.8,
    "bagging_fraction": 0.8,
    "min_data_in_leaf": 10,
    "deterministic": True,
    "force_col_wise": True,  # Otherwise LightGBM chooses a method by timing both.
    "verbose": -1,
}


class Sample(NamedTuple):
    """The rows of one split that have a label."""

    inputs: Array
    labels: Array
    weights: Array
    offsets: Array
    """The score from which the trees start in each row."""

    def only(self, columns: Array) -> "Sample":
        """Return the rows with some of their inputs."""
        return self._replace(inputs=self.inputs[:, columns])


class Ensemble(NamedTuple):
    """A LightGBM model, as one part of a forest."""

    booster: Any
    columns: Array
    """Which of the forest's inputs it was grown on."""
    share: float
    """The factor on its scores."""


def boost(
    spec: JobSpec,
    train: Sample,
    until: Sample | int,
    has_classes: bool,
    progress: Callable[[float], None],
) -> Any:
    """Train a LightGBM model. `until` is its number of trees, or the rows to stop early by."""
    lightgbm, settings = _lightgbm(), spec.trees
    assert settings
    parameters = _FIXED | {
        "objective": "binary" if has_classes else "regression",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.max_leaves,
        "max_depth": settings.max_depth,
        "bagging_freq": int(len(train.labels) > 1),  # LightGBM cannot sample a single row.
        "seed": spec.training.seed % 2**31,
        "num_threads": min(spec.training.threads or 1, 1 + train.inputs.size // _CELLS_A_THREAD),
    }

    def dataset(rows: Sample, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            rows.inputs, rows.labels, reference, weight=rows.weights, init_score=rows.offsets
        )

    fitted, callbacks = dataset(train), [lambda now: progress(now.iteration / now.end_iteration)]
    if isinstance(until, int):
        return lightgbm.train(parameters, fitted, until, callbacks=callbacks)
    callbacks.append(lightgbm.early_stopping(_PATIENCE, verbose=False))
    validation = [dataset(until, fitted)]
    return lightgbm.train(parameters, fitted, settings.max_trees, validation, callbacks=callbacks)


def forest_of(ensembles: Sequence[Ensemble], offset: float) -> Forest:
    """Join LightGBM models whose inputs were float32, and add `offset` to their sum."""
    # The roots come first, and each node's two children are appended side by side.
    trees = [(x, tree) for x in ensembles for tree in x.booster.dump_model()["tree_info"]]
    nodes = [(tree["tree_structure"], 0, root) for root, (_, tree) in enumerate(trees)]
    roots, entries = np.arange(len(nodes)), []
    for index, (node, depth, root) in enumerate(nodes):
        _, columns, share = trees[root][0]
        if "leaf_value" in node:
            entries.append((0, np.inf, index, share * node["leaf_value"] + offset * (root == 0)))
        else:
            entries.append((columns[node["split_feature"]], node["threshold"], len(nodes), 0.0))
            nodes += [(node[child], depth + 1, root) for child in ("left_child", "right_child")]
    inputs, exact, left, values = map(np.array, zip(*entries, strict=True))
    # Rounded down, a threshold divides float32 inputs just as the exact one does.
    nearest = exact.astype(np.float32)
    thresholds = np.where(nearest > exact, np.nextafter(nearest, -np.inf), nearest)
    deepest = np.array(max(depth for _, depth, _ in nodes))
    return Forest(roots, inputs, thresholds, left, values.astype(np.float64), deepest)


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise Refusal(
            f"The spec's trees need LightGBM, which cannot be loaded: {error}. Install OpenMP on "
            "the worker (apt install libgomp1, or brew install libomp), or remove trees."
        ) from None
    return lightgbm
