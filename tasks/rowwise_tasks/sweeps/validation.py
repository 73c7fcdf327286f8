"""Validates a sweep before its first trial: its spec, and each edge of its space."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec import parsing
from rowwise_tasks.spec.data import SOURCE_FIELDS
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.fields import Name, Section
from rowwise_tasks.spec.size import check_size
from rowwise_tasks.sweeps.space import (
    Dimension,
    Json,
    Point,
    Space,
    dropped_arguments,
    parts_of,
    spec_at,
)
from rowwise_tasks.validation.plan import Plan

Planner = Callable[[Json], Plan]
_SAME_ROWS = "Trials are compared on the same rows and labels, so {} cannot vary. Remove it."
_INPUTS = ("numeric", "transforms", "item_features", "negative_sample_rate", "history")


class SweepRequest(Section):
    """A request for a sweep: a base spec, the fields to vary by JSON pointer, and a budget."""

    spec: dict[str, Any] = Field(description="A job spec, over which each trial lays its values.")
    space: Annotated[dict[Name, Dimension], Field(min_length=1, max_length=50)]
    """The values to try for each field, by the field's JSON pointer into the spec."""
    trials: Annotated[int, Field(ge=1, le=1000)]
    """The most jobs that the sweep may run."""
    parallel: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many trials may be queued or running at a time."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed from which the trials' values are drawn."""
    prune: bool = Field(default=True, description="Stop a trial that is behind the median.")


class SweepPlan(NamedTuple):
    """A validated sweep: the base spec and the space to store, and its warnings."""

    base: Json
    space: Space
    sample: Plan
    """The plan at one valid point, which may be the base spec itself."""
    warnings: list[str]


def validate_sweep(request: SweepRequest, plan_of: Planner) -> SweepPlan:
    """Check a sweep, with `plan_of` validating each spec, and raise `Invalid` if it has faults."""
    check_size(request.model_dump())
    if faults := list(_pointer_faults(request.space)):
        raise Invalid(faults)
    base = dict(request.spec)
    if (
        not base.get("optimizer")
        and not base.get("warm_start")
        and any(parts_of(x)[0] == "optimizer" for x in request.space)
    ):
        try:
            base["optimizer"] = with_defaults(parsing.parse(base)[0]).document()["optimizer"]
        except Invalid as error:
            raise Invalid([fault.under("spec") for fault in error.faults]) from None
    prober = _Prober(base, request.space, plan_of)
    faults, warnings = prober.try_edges()
    spec = prober.sample.spec
    if spec.data.validation is None and not spec.data.holds_out:
        detail = "A sweep chooses by validation rows. Raise data.validation_fraction above 0."
        faults.append(Fault(("spec", "data", "validation_fraction"), detail))
    if len({plan.spec.monitor for plan in (prober.sample, *prober.plans)}) > 1:
        detail = "Trials are compared by one metric, so training.monitor cannot vary."
        faults.append(Fault(("space",), detail))
    seeds = {plan.spec.training.seed for plan in prober.plans}
    if len(seeds) > 1 and spec.data.validation_fraction and not spec.data.time_column:
        detail = (
            "training.seed draws the validation rows, so trials could not be compared. Remove it "
            "from the space, or give data.validation."
        )
        faults.append(
            Fault(
                ("space", "/training" if "/training" in request.space else "/training/seed"), detail
            )
        )
    if faults:
        raise Invalid(faults)
    for pointer, choice, names in dropped_arguments(base, prober.space):
        detail = f"{choice!r} takes no {', '.join(names)}, so its trials go without."
        warnings.append(Fault(("space", pointer), detail))
    # A file that is added later, or a name that moves on, must not change later trials.
    data = spec.document()["data"]
    base["data"] = base["data"] | {split: data[split] for split in SOURCE_FIELDS if split in data}
    if parent := prober.sample.parent:
        base["warm_start"] = parent.model_dump(exclude_none=True)
    common_warnings = [
        x for x in prober.plans[0].warnings if all(x in y.warnings for y in prober.plans)
    ]
    return SweepPlan(base, prober.space, prober.sample, [*map(str, warnings), *common_warnings])


def _pointer_faults(space: Space) -> Iterator[Fault]:
    for pointer in space:
        parts = parts_of(pointer)
        if not parts:
            detail = f"{pointer!r} must be a JSON pointer, such as /optimizer/tables/learning_rate."
        elif parts[0] == "data" and "".join(parts[1:2]) not in _INPUTS:
            detail = _SAME_ROWS.format(pointer)
        elif outer := [other for other in space if pointer.startswith(f"{other}/")]:
            detail = f"{pointer} lies within {outer[0]}, which varies too. Remove one of them."
        else:
            continue
        yield Fault(("space", pointer), detail)


class _Prober:
    """Validates the spec at a few points. Each trial is validated again, as any job is."""

    def __init__(self, base: Json, space: Space, plan_of: Planner) -> None:
        self._base, self._plan_of = base, plan_of
        self.plans: list[Plan] = []
        """The plans of the valid points, apart from the base spec, which is no trial."""
        self.space = {
            pointer: each.model_copy(update={"integer": True})
            if each.integer is None and each.has_whole_bounds
            else each
            for pointer, each in sorted(space.items())
        }
        corners = [{p: each.edges[end] for p, each in self.space.items()} for end in (0, -1)]
        outcomes = [(point, self._at(point)) for point in ({}, *corners)]
        valid = [(point, plan) for point, plan in outcomes if isinstance(plan, Plan)]
        if not valid:
            raise Invalid(next(faults for _, faults in outcomes if isinstance(faults, list)))
        self._anchor, self.sample = valid[0]
        self._known_valid = {each for point, _ in valid for each in point.items()}
        for pointer, each in space.items():
            if each.integer is None and each.has_whole_bounds:
                self._allow_fractions(pointer, each)

    def try_edges(self) -> tuple[list[Fault], list[Fault]]:
        """Validate each bound and each choice, and return the faults and the warnings.

        One bad choice among good ones is only a warning, since it fails only its own trials.
        """
        faults, warnings = [], []
        for pointer, dimension in self.space.items():
            invalid = []
            for edge in dimension.edges:
                if (pointer, edge) in self._known_valid:
                    continue
                if isinstance(outcome := self._at({**self._anchor, pointer: edge}), list):
                    causes = " ".join(fault.detail for fault in outcome)
                    detail = f"With {dimension.value(edge)!r}, the spec is invalid: {causes}"
                    invalid.append(Fault(("space", pointer), detail))
            if dimension.choices and len(invalid) < len(dimension.choices):
                warnings += invalid
            else:
                faults += invalid[:1]
        return faults, warnings

    def _allow_fractions(self, pointer: str, given: Dimension) -> None:
        """Treat a range with whole bounds as continuous, if its field accepts a fraction.

        JSON cannot tell 1 from 1.0, so the field has to decide.
        """
        whole, self.space[pointer] = self.space[pointer], given
        if isinstance(self._at({**self._anchor, pointer: given.edges[0] + 0.5}), list):
            self.space[pointer] = whole

    def _at(self, point: Point) -> Plan | list[Fault]:
        """Return the plan at a point, or its faults."""
        try:
            plan = self._plan_of(spec_at(self._base, self.space, point))
        except Invalid as error:
            return [fault.under("spec") for fault in error.faults]
        except LookupError as error:
            detail = f"The spec has no such place as {error.args[0]}. Correct the pointer."
            return [Fault(("space", *error.args), detail)]
        self.plans += [plan] * bool(point)
        return plan
