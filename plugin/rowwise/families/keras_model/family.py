"""The family `keras`, which passes each question on to a builder's model."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, ClassVar

from rowwise.arrays import Array
from rowwise.families.base import Inputs, ModelFamily, Outputs, Weights
from rowwise.families.keras_model import builders
from rowwise.families.keras_model.blueprint import Blueprint, Shapes
from rowwise.families.signature import Signature
from rowwise.settings.checks import Check
from rowwise.settings.faults import Fault
from rowwise.settings.optimizers import Shape

_BUILT = "rowwise.families.keras_model.built"
"""The module that imports Keras, which a process that only validates must not load."""
_SECONDS_TO_BUILD = 120
_ARGUMENTS = Check('an object, such as {"units": 64}', lambda x: isinstance(x, dict))


@dataclass(frozen=True, kw_only=True)
class KerasModel(ModelFamily):
    """Your own `keras.Model`, over the embeddings and the numbers."""

    has_heads: ClassVar[bool] = True
    needs_masks: ClassVar[bool] = True
    computes_in_any_dtype: ClassVar[bool] = False

    builder: str
    """The name under which the function that makes the model is installed."""
    options: Annotated[Mapping[str, Any] | None, _ARGUMENTS.or_none()] = None
    """Keyword arguments for that function."""

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        if "builder" in values:
            try:
                builders.find(values["builder"])
            except ValueError as error:
                yield Fault(("builder",), str(error))

    def variables_for(self, signature: Signature) -> dict[str, Shape]:
        return _shapes(self._blueprint(signature)).trainable

    def state_variables(self, signature: Signature) -> dict[str, Shape]:
        return _shapes(self._blueprint(signature)).state

    def initial_values(self, signature: Signature, seed: int) -> Mapping[str, Array]:
        return import_module(_BUILT).built(self._blueprint(signature), seed).initial_values()

    def forward(self, ops: Any, weights: Weights, inputs: Inputs) -> Outputs:
        assert inputs.signature
        model = import_module(_BUILT).built(self._blueprint(inputs.signature))
        return model.forward(weights, inputs)

    def _blueprint(self, signature: Signature) -> Blueprint:
        return Blueprint(self.builder, json.dumps(self.options or {}, sort_keys=True), signature)


@lru_cache(maxsize=256)
def _shapes(blueprint: Blueprint) -> Shapes:
    """Return a model's shapes. If this process has not loaded Keras, another one builds it."""
    if "keras" in sys.modules:
        return import_module(_BUILT).built(blueprint).shapes()
    return shapes_from_child(blueprint)


def shapes_from_child(blueprint: Blueprint) -> Shapes:
    """Build a model in a child process, on the CPU, and return its shapes or raise `ValueError`."""
    installed = [name for name in ("tensorflow", "jax", "torch") if find_spec(name)]
    backend = os.environ.get("KERAS_BACKEND") or "".join(installed[:1])
    variables = {"KERAS_BACKEND": backend, "CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
    failed = f"The builder {blueprint.builder!r}"
    with TemporaryDirectory() as folder:
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", _BUILT, file := Path(folder, "answer")],
                input=json.dumps(blueprint).encode(),
                env=os.environ | variables,
                capture_output=True,
                timeout=_SECONDS_TO_BUILD,
                check=True,
            )
            answer = json.loads(file.read_text())
        except subprocess.TimeoutExpired:
            raise ValueError(f"{failed} took over {_SECONDS_TO_BUILD} seconds.") from None
        except subprocess.CalledProcessError as error:
            last = "".join(error.stderr.decode(errors="replace").splitlines()[-1:])
            raise ValueError(f"{failed} crashed, with status {error.returncode}. {last}") from None
    if isinstance(answer, str):
        raise ValueError(answer)
    return Shapes(*({name: tuple(shape) for name, shape in each.items()} for each in answer))
