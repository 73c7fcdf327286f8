"""Lets `tf.train.Checkpoint` save an optimizer's state as one piece.

TensorFlow's own tracking binds saved variables to existing ones by their place in an object
graph. That cannot fill an optimizer which is unbuilt, or divides its variables differently.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import registration

_CHILD = "rowwise_state"
_NAMES = "names"


class _State(tf.__internal__.tracking.Trackable):
    """Stands for an optimizer's whole state in a checkpoint's object graph."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer


class SavedWhole:
    """A mixin that makes TensorFlow save an optimizer through its `export_state`.

    It is restored through `import_state`. The methods here are TensorFlow's hooks.
    """

    variables: list[Any]

    def _trackable_children(self, save_type: Any = "checkpoint", **_: Any) -> dict[str, Any]:
        if save_type == "savedmodel":
            # Plain variables, so that a SavedModel loads where Rowwise is not installed.
            return {f"variable_{index}": v for index, v in enumerate(self.variables)}
        return {_CHILD: vars(self).setdefault("_checkpoint_state", _State(self))}

    def _lookup_dependency(self, name: str, *_: Any) -> Any:
        return self._trackable_children().get(name)


def _save(trackables: dict[str, _State], file_prefix: Any) -> Any:
    tensors = {}
    for path, state in trackables.items():
        arrays = state.optimizer.export_state()
        tensors[f"{path}/{_NAMES}"] = tf.constant(list(arrays))
        tensors |= {f"{path}/{name}": tf.convert_to_tensor(a) for name, a in arrays.items()}
    saved = tf.raw_ops.SaveV2(
        prefix=file_prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    with tf.control_dependencies([] if saved is None else [saved]):
        return tf.identity(file_prefix)


def _restore(trackables: dict[str, _State], merged_prefix: Any) -> None:
    if not tf.executing_eagerly():
        raise RuntimeError(
            "Read a checkpoint with a Rowwise optimizer outside tf.function: which slot goes "
            "where depends on what the file holds."
        )
    reader = tf.train.load_checkpoint(tf.convert_to_tensor(merged_prefix).numpy().decode())
    for path, state in trackables.items():
        names = [name.decode() for name in reader.get_tensor(f"{path}/{_NAMES}")]
        state.optimizer.import_state({n: reader.get_tensor(f"{path}/{n}") for n in names})


registration.register_checkpoint_saver(
    package="rowwise",
    name="Optimizer",
    predicate=lambda trackable: isinstance(trackable, _State),
    save_fn=_save,
    restore_fn=_restore,
)
