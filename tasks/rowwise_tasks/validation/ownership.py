"""Checks that each variable has exactly one optimizer, and that each glob matches a variable."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from rowwise.settings.faults import Fault
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import BUILT_IN_OWNERS, built_in_owner, claims_of, globs_of
from rowwise_tasks.spec.parsing import UNREADABLE


def layout_faults(spec: JobSpec, variables: Collection[str], complete: bool) -> Iterator[Fault]:
    """Yield a fault for variables with two owners or none, and for globs that match nothing.

    Args:
        spec: The spec whose optimizers are checked.
        variables: The names of the model's variables.
        complete: False if other faults hide some variables, which a glob might have matched.
    """
    for name in sorted(BUILT_IN_OWNERS.keys() & spec.optimizers.keys()):
        yield Fault(("optimizer", name), f"The name {name!r} is reserved. Choose another.")
    claims = {variable: claims_of(spec, variable) for variable in variables}
    shared: dict[tuple[str, str, Path], list[str]] = {}
    for variable, claim in claims.items():
        for name in list(claim)[1:]:
            shared.setdefault((next(iter(claim)), name, claim[name]), []).append(variable)
    for (first, second, path), names in shared.items():
        yield Fault(
            path,
            f"Two optimizers, {first!r} and {second!r}, own {_listed(names)}. A variable has "
            "exactly one owner: narrow the globs of one of them.",
        )

    globs = dict(globs_of(spec))
    for path, glob in globs.items():
        if complete and not any(fnmatchcase(variable, glob) for variable in variables):
            yield Fault(
                path,
                f"The glob {glob!r} matches no variable. Correct it or remove it. "
                + ("A bracket opens a set of letters; write [[] to match one. " * ("[" in glob))
                + f"The variables are {_listed(variables)}.",
            )
    orphans = [
        variable
        for variable, claim in claims.items()
        if not claim and not built_in_owner(spec, variable)
    ]
    if orphans and UNREADABLE not in globs.values():
        yield Fault(
            ("optimizer",),
            f"No optimizer owns {_listed(orphans)}. Add a glob such as "
            f"'{orphans[0].split('/')[0]}/*' to an optimizer's variables, or add an optimizer.",
        )


def _listed(names: Collection[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more
