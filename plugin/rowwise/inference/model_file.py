"""Writes and reads model files.

This is a stored format: see `docs/architecture.md` before changing it.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture
from rowwise.families.calibration import Calibration
from rowwise.families.registry import family_named
from rowwise.families.several_labels import Head, SeveralLabels
from rowwise.families.tasks import TASKS
from rowwise.inference.catalog import Catalog
from rowwise.inference.trained import TrainedModel
from rowwise.inference.trees import Blend, Trees

FORMAT_VERSION = 5
_INDEX = "model.json"


def write(
    file: IO[bytes],
    family: str,
    architecture: Architecture,
    encoder: Encoder,
    read: Callable[[str], Array],
    origin: Mapping[str, Any],
    catalog: Catalog,
    calibration: Calibration = Calibration(),  # noqa: B008
    blend: Blend | None = None,
) -> None:
    """Write a model file: a zip archive of NumPy arrays, with an index in JSON.

    Args:
        file: Where to write.
        family: The name under which the model's family is installed.
        architecture: The model's family, task and shapes.
        encoder: Its vocabularies and transforms.
        read: Gives a weight by its logical name. Only one is in memory at a time.
        origin: A record of where the model came from, which loading ignores.
        catalog: The items and histories to include.
        calibration: The line through its scores.
        blend: Its boosted trees, if it has any.
    """
    fitted, items = encoder.to_arrays(), catalog.to_arrays()
    trees = blend.trees.to_arrays() if blend else {}
    # Members are named by number, as a table's name may be any text.
    names = {
        "encoder": list(fitted),
        "catalog": list(items),
        "trees": list(trees),
        "weights": sorted(architecture.shapes()),
    }
    index = {
        "format_version": FORMAT_VERSION,
        "family": family,
        "arguments": architecture.family.arguments(),
        "task": architecture.task.name,
        "heads": task.heads if isinstance(task := architecture.task, SeveralLabels) else None,
        "calibration": calibration,
        "tree_weights": blend.weights if blend else None,
        "widths": {name: table.width for name, table in architecture.tables.items()},
        "origin": origin,
        **names,
    }
    with ZipFile(file, "w") as archive:
        archive.writestr(_INDEX, json.dumps(index, indent=2))
        readers = fitted.__getitem__, items.__getitem__, trees.__getitem__, read
        for group, get in zip(names, readers, strict=True):
            for number, name in enumerate(names[group]):
                with archive.open(f"{group}/{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, get(name), allow_pickle=False)


def load_model(path: str | os.PathLike[str]) -> TrainedModel:
    """Load a model file that was downloaded from a job, to use it without the service.

    It works on any Keras backend. Loading runs no code from the file.

    Args:
        path: The file, as `rowwise download` or `Client.download` wrote it.

    Returns:
        A `TrainedModel`, which predicts, recommends, and exports its vectors or a SavedModel.

    Raises:
        ValueError: If the file is damaged or comes from a newer release, or if its model family
            or builder is not installed.

    Example:
        >>> import rowwise
        >>> model = rowwise.load_model("model.rowwise")
        >>> model
        <Mlp model of the columns ['item', 'user', 'age']>
        >>> model.predict([{"user": "001", "item": "i2", "age": 1041}])
        [3.73...]
    """
    with _opened(path) as (archive, index):
        fitted, weights = (_arrays(archive, index, group) for group in ("encoder", "weights"))
        catalog, blend = Catalog(), None
        if "catalog" in index:  # Format 1 has none.
            catalog = Catalog.from_arrays(_arrays(archive, index, "catalog").__getitem__)
        if index.get("trees"):
            trees = Trees.from_arrays(_arrays(archive, index, "trees").__getitem__)
            blend = Blend(trees, index["tree_weights"])
    encoder = Encoder.from_arrays(fitted.__getitem__)
    family = family_named(index["family"])(**index["arguments"])
    heads = {label: Head(*head) for label, head in (index.get("heads") or {}).items()}
    task = SeveralLabels(heads) if heads else TASKS[index["task"]]
    architecture = encoder.architecture(family, task, index["widths"])
    calibration = Calibration(*index.get("calibration", ()))
    return TrainedModel(
        architecture, encoder, weights, catalog, calibration=calibration, blend=blend
    )


def job_of(path: str | os.PathLike[str]) -> str:
    """Return the id of the job that a model file came from, or raise `ValueError`."""
    with _opened(path) as (_, index):
        return index["origin"]["job"]


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[ZipFile, dict[str, Any]]]:
    try:
        with ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format {index['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Rowwise."
                )
            yield archive, index
    except (BadZipFile, KeyError, EOFError) as error:
        raise ValueError(f"{path} is not a Rowwise model file, or is damaged: {error}") from None


def _arrays(archive: ZipFile, index: dict[str, Any], group: str) -> dict[str, Array]:
    arrays = {}
    for number, name in enumerate(index[group]):
        with archive.open(f"{group}/{number}.npy") as member:
            arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays
