"""Resolves the globs of a spec's optimizers to the variables that each one owns."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from rowwise.families import architecture
from rowwise.settings.layout import FROZEN, STATE, OptimizerLayout
from rowwise.settings.parameters import StochasticGradientDescentParameters
from rowwise.settings.stock import SGD
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec

BUILT_IN_OWNERS = {
    FROZEN: StochasticGradientDescentParameters(0.0),
    STATE: SGD(learning_rate=1.0),
}
"""What stands in for an optimizer where a variable has none, so that every kind of step and of
checkpoint serves it too. A frozen table takes steps of size 0. The gradient of a state variable is
its old value less its new one, so one step of plain SGD sets it."""


def layout_of(spec: JobSpec, variables: Collection[str]) -> OptimizerLayout:
    """Return a valid spec's optimizers, and which of them owns each of these variables."""
    owners = {x: built_in_owner(spec, x) or next(iter(claims_of(spec, x))) for x in variables}
    used = {name: x for name, x in BUILT_IN_OWNERS.items() if name in owners.values()}
    return OptimizerLayout(
        {name: x.settings() for name, x in spec.optimizers.items()} | used, owners
    )


def built_in_owner(spec: JobSpec, variable: str) -> str | None:
    """Return the owner of a variable that no optimizer trains, or None for any other."""
    if variable.startswith(architecture.STATE):
        return STATE
    frozen = (name for name, table in spec.embedding.tables.items() if table.frozen)
    return FROZEN if any(variable == f"tables/{name}/embeddings" for name in frozen) else None


def globs_of(spec: JobSpec) -> Iterator[tuple[Path, str]]:
    """Yield each glob of each optimizer, with its path in the spec."""
    for name, entry in spec.optimizers.items():
        for index, glob in enumerate(entry.variables):
            yield ("optimizer", name, "variables", index), glob


def claims_of(spec: JobSpec, variable: str) -> dict[str, Path]:
    """Return the optimizers whose globs match a variable, each with the path of such a glob."""
    if built_in_owner(spec, variable):
        return {}
    return {str(path[1]): path for path, glob in globs_of(spec) if fnmatchcase(variable, glob)}
