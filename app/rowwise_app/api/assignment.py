"""Describes an optimizer layout that is still being written, for an editor."""

from typing import Any, Self

from pydantic import BaseModel, Field

from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import built_in_owner, claims_of
from rowwise_tasks.validation import memory
from rowwise_tasks.validation.consistency import argument_faults
from rowwise_tasks.validation.plan import Draft


class ClaimedVariable(BaseModel):
    """One of a model's variables, and the optimizers whose globs match it."""

    path: str
    shape: list[int] = Field(description="A table's number of rows is an estimate.")
    is_trained: bool = Field(description="False for a frozen table, and for a layer's state.")
    owners: list[str] = Field(description="In a valid spec, a trained variable has exactly one.")
    slot_bytes: int | None = Field(description="Null unless it has one owner, which is valid.")

    @classmethod
    def of(cls, spec: JobSpec, path: str, shape: tuple[int, ...]) -> Self:
        """Describe the variable at `path`."""
        owners, size = list(claims_of(spec, path)), None
        if len(owners) == 1 and not argument_faults(owner := spec.optimizers[owners[0]]):
            size = memory.slot_bytes(owner.settings(), shape, table=path.startswith("tables/"))
        is_trained = not built_in_owner(spec, path)
        return cls(
            path=path, shape=list(shape), is_trained=is_trained, owners=owners, slot_bytes=size
        )


class Assignment(BaseModel):
    """A spec's variables and optimizers, as far as its faults let them be known."""

    variables: list[ClaimedVariable]
    is_complete: bool = Field(description="False if a fault hides all variables but the tables.")
    optimizer: dict[str, Any] = Field(
        description="The spec's optimizers, or else the default ones."
    )

    @classmethod
    def of(cls, draft: Draft) -> Self:
        """Describe a spec that may have faults."""
        return cls(
            variables=[ClaimedVariable.of(draft.spec, *each) for each in draft.variables.items()],
            is_complete=draft.knows_variables,
            optimizer=draft.spec.document()["optimizer"],
        )
