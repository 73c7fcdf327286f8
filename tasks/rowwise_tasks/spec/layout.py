"""Resolves the globs of a spec's optimizers to the variables that each one owns."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec


def layout_of(spec: JobSpec, variables: Collection[str]) -> OptimizerLayout:
    """Return a valid spec's optimizers, and which of them owns each of these variables."""
    owners = {variable: next(iter(claims_of(spec, variable))) for variable in variables}
    return OptimizerLayout(
        {name: entry.settings() for name, entry in spec.optimizers.items()}, owners
    )


def globs_of(spec: JobSpec) -> Iterator[tuple[Path, str]]:
    """Yield each glob of each optimizer, with its path in the spec."""
    for name, entry in spec.optimizers.items():
        for index, glob in enumerate(entry.variables):
            yield ("optimizer", name, "variables", index), glob


def claims_of(spec: JobSpec, variable: str) -> dict[str, Path]:
    """Return the optimizers whose globs match a variable, each with the path of such a glob."""
    return {str(path[1]): path for path, glob in globs_of(spec) if fnmatchcase(variable, glob)}
