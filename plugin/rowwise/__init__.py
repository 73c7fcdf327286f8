"""Keras 3 optimizers and layers for large embedding tables, on TensorFlow, JAX and PyTorch.

- `SparseOptimizer` updates only the rows that a batch looked up, by the rule in one of the
  `*Parameters` classes. `SM3` and `Yogi` are optimizers for any variable.
- `CompositeOptimizer` gives different variables to different optimizers, and
  `DropStaleGradientOptimizer` guards asynchronous training.
- `EmbeddingCollection` looks up many features, as `TableConfig` and `FeatureConfig` describe them.
- `load_model` reads a model that the service trained, and `ModelFamily` adds a new kind of model.

The names in `__all__` are the public interface. Each is imported on first use, so that a
process that only validates settings never loads Keras.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from rowwise import tpu
    from rowwise.embedding.collection import EmbeddingCollection
    from rowwise.families.base import ModelFamily
    from rowwise.inference.model_file import load_model
    from rowwise.optimizers.composite import CompositeOptimizer
    from rowwise.optimizers.drop_stale import DropStaleGradientOptimizer
    from rowwise.optimizers.sm3 import SM3
    from rowwise.optimizers.sparse import SparseOptimizer
    from rowwise.optimizers.yogi import Yogi
    from rowwise.settings.parameters import (
        AdagradMomentumParameters,
        AdagradParameters,
        AdamParameters,
        FtrlParameters,
        MomentumParameters,
        ProximalAdagradParameters,
        ProximalYogiParameters,
        RMSPropParameters,
        StochasticGradientDescentParameters,
    )
    from rowwise.settings.tables import FeatureConfig, TableConfig

__all__ = [
    "SM3",
    "AdagradMomentumParameters",
    "AdagradParameters",
    "AdamParameters",
    "CompositeOptimizer",
    "DropStaleGradientOptimizer",
    "EmbeddingCollection",
    "FeatureConfig",
    "FtrlParameters",
    "ModelFamily",
    "MomentumParameters",
    "ProximalAdagradParameters",
    "ProximalYogiParameters",
    "RMSPropParameters",
    "SparseOptimizer",
    "StochasticGradientDescentParameters",
    "TableConfig",
    "Yogi",
    "load_model",
    "tpu",
]

_MODULES = {
    "CompositeOptimizer": "optimizers.composite",
    "DropStaleGradientOptimizer": "optimizers.drop_stale",
    "EmbeddingCollection": "embedding.collection",
    "FeatureConfig": "settings.tables",
    "ModelFamily": "families.base",
    "SM3": "optimizers.sm3",
    "SparseOptimizer": "optimizers.sparse",
    "TableConfig": "settings.tables",
    "Yogi": "optimizers.yogi",
    "load_model": "inference.model_file",
    **{name: "settings.parameters" for name in __all__ if name.endswith("Parameters")},
}


def __getattr__(name: str) -> Any:
    if name == "tpu":
        return import_module("rowwise.tpu")
    if name not in _MODULES:
        raise AttributeError(f"module 'rowwise' has no attribute {name!r}")
    return getattr(import_module(f"rowwise.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _register_with_keras(_keras: object) -> None:
    for module in _MODULES.values():
        if module.startswith(("embedding.", "optimizers.")):
            import_module(f"rowwise.{module}")


# `keras.saving.load_model` finds only classes that are already defined, and `import rowwise`
# must be enough for that, whether it comes before or after `import keras`.
register_post_import_hook(_register_with_keras, "keras")
