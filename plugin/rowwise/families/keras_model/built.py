"""Calls a builder, checks its model, and runs that model on weights that are kept elsewhere."""

import json
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import keras
from keras import ops, tree

from rowwise.arrays import Array
from rowwise.families.base import Inputs, Outputs, Tensor, Weights
from rowwise.families.keras_model import builders
from rowwise.families.keras_model.blueprint import Blueprint, Shapes
from rowwise.families.signature import Signature


class BuiltModel:
    """A builder's model. Its own variables only give the initial values, and never change."""

    def __init__(self, blueprint: Blueprint, seed: int) -> None:
        self._labels, self._given = blueprint.signature.labels, _inputs_of(blueprint.signature)
        build, before = builders.load(blueprint.builder), random.getstate()
        random.seed(seed)  # Keras draws each initializer's seed from this generator.
        try:
            self._model = build(self._given, self._labels, **json.loads(blueprint.arguments))
            if not isinstance(self._model, keras.Model):
                raise ValueError(f"It must return a keras.Model, and not {self._model!r:.80}.")
            self._scores(self._model(self._arguments(self._given)))  # This builds a subclass too.
            _refuse_probabilities(self._model)
        finally:
            random.setstate(before)
        self._names = _names_of(self._model)

    def shapes(self) -> Shapes:
        """Return the shapes of the trainable weights, and of the others."""
        model = self._model
        trainable, state = (
            {self._names[id(x)]: tuple(x.shape) for x in weights}
            for weights in (model.trainable_weights, model.non_trainable_weights)
        )
        return Shapes(trainable, state)

    def initial_values(self) -> dict[str, Array]:
        """Return each weight's initial value, by name."""
        return {self._names[id(x)]: ops.convert_to_numpy(x) for x in self._model.weights}

    def forward(self, weights: Weights, inputs: Inputs) -> Outputs:
        """Run the model on a batch, with these weights in place of its own."""
        model, names = self._model, self._names

        def value_of(index: int, variable: Any) -> Tensor:
            if id(variable) in names:
                return weights[names[id(variable)]]
            # All else is the state of a layer's random generator, which each step sets anew.
            key = inputs.key[0] if inputs.training else 0
            return ops.cast(ops.stack([ops.bitwise_xor(key, index << 16), 0]), variable.dtype)

        trainable, others = (
            [value_of(*each) for each in enumerate(variables)]
            for variables in (model.trainable_variables, model.non_trainable_variables)
        )
        values = {
            "embeddings": inputs.activations(ops),
            "masks": inputs.masks(ops),
            "numbers": inputs.numbers(),
        }
        outputs, updated, losses = model.stateless_call(
            trainable, others, self._arguments(values), training=inputs.training, return_losses=True
        )
        pairs = zip(model.non_trainable_variables, updated, strict=True)
        state = {names[id(variable)]: x for variable, x in pairs if id(variable) in names}
        return Outputs(self._scores(outputs), sum(map(ops.sum, losses), 0.0), state)

    def _arguments(self, values: dict[str, dict[str, Tensor]]) -> Any:
        """Arrange the columns' values as a functional model takes them. Any other gets them all."""
        if not isinstance(self._model, keras.Function):
            return values
        by_input = {
            id(given): values[kind][name]
            for kind, columns in self._given.items()
            for name, given in columns.items()
        }
        if not by_input.keys() >= set(map(id, self._model.inputs)):
            raise ValueError("The model has a keras.Input of its own. Use only those in `inputs`.")
        return tree.map_structure(lambda given: by_input[id(given)], self._model.input)

    def _scores(self, outputs: Any) -> Tensor:
        """Return the model's outputs as one (batch, labels) tensor."""
        if isinstance(outputs, dict) and outputs.keys() == set(self._labels):
            outputs = ops.concatenate([ops.reshape(outputs[x], (-1, 1)) for x in self._labels], 1)
        if tuple(getattr(outputs, "shape", ()))[1:] != (len(self._labels),):
            raise ValueError(
                f"The model must return a tensor of shape (batch, {len(self._labels)}), or a dict "
                f"with a (batch, 1) tensor for each of {list(self._labels)}, and not "
                f"{outputs!r:.200}."
            )
        return ops.cast(outputs, "float32")


@lru_cache(maxsize=16)
def built(blueprint: Blueprint, seed: int = 0) -> BuiltModel:
    """Return a blueprint's model, or raise `ValueError` with what went wrong in its builder."""
    builders.find(blueprint.builder)
    # Keras numbers its layers' names by thread, so a new thread always gives the same names. It is
    # also outside any function that this one is tracing.
    with ThreadPoolExecutor(1, "builder") as thread:
        try:
            return thread.submit(BuiltModel, blueprint, seed).result()
        except Exception as error:
            cause = " ".join(traceback.format_exception_only(error)[-1].split())[:1000]
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" at line {frame.lineno}" for frame in frames if frame.name == "build"][:1]
            if isinstance(error, KeyError):
                given = _inputs_of(blueprint.signature).items()
                cause += f". Its inputs are { ({kind: list(columns) for kind, columns in given}) }."
            failed = f"The builder {blueprint.builder!r} failed{''.join(lines)}."
            raise ValueError(f"{failed} {cause}") from error


def _inputs_of(signature: Signature) -> dict[str, dict[str, Any]]:
    """Return what a builder gets: a `keras.Input` for each column's values, and for each mask."""
    return {
        "embeddings": {x.name: keras.Input(x.shape) for x in signature.ids},
        "masks": {
            x.name: keras.Input((x.length,), dtype="bool") for x in signature.ids if x.length
        },
        "numbers": {x.name: keras.Input((x.width,)) for x in signature.numbers},
    }


def _refuse_probabilities(layer: Any) -> None:
    """Raise `ValueError` if a model's last layer turns its logits into probabilities."""
    while isinstance(layer, keras.Function | keras.Sequential):
        layer = layer.layers[-1]
    if getattr(layer, "activation", None) in (keras.activations.sigmoid, keras.activations.softmax):
        raise ValueError(f"The model must return logits. Remove the activation of {layer.name!r}.")


def _names_of(model: Any) -> dict[int, str]:
    """Return each weight's name by its `id`, and refuse those that a job could not train."""
    names = {id(weight): weight.path.removeprefix(f"{model.name}/") for weight in model.weights}
    counts = Counter(names.values())
    for weight in model.weights:
        if counts[names[id(weight)]] > 1 or ":" in weight.path:
            raise ValueError(f"{weight.path!r} cannot name a weight. Rename its layer.")
        if weight.dtype != "float32" or weight.constraint:
            raise ValueError(f"The weight {weight.path} must be float32, with no constraint.")
    return names


def main() -> None:
    """Read a blueprint from standard input, and write its shapes or its fault to the named file."""
    try:
        answer: Any = built(Blueprint.from_json(sys.stdin.read())).shapes()
    except ValueError as error:
        answer = str(error)
    Path(sys.argv[1]).write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
