"""The base class and the field types that a spec's sections share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _tag(text: str) -> str:
    if not re.fullmatch(r"\w[\w .:=/-]*", text):
        raise ValueError(
            "A tag must start with a letter, a digit or _, and may then also have spaces or .:=/-"
        )
    return text


Path = tuple[str | int, ...]
"""The keys and indices that lead to a value in a spec."""
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Tags = Annotated[
    list[Annotated[str, Field(max_length=60), AfterValidator(_tag)]], Field(max_length=20)
]
Count = Annotated[int, Field(ge=1, le=2**53)]

BRANCHES = ("<one>", "<entry>", "<list>")
"""The tags of a source's union branches. Pydantic puts them into an error's path, and they are
removed again because the user's spec has no such keys."""


class Section(BaseModel):
    """A frozen, strictly typed part of a spec that refuses unknown fields.

    A field's docstring is shown to users on its own, in the JSON Schema, the dashboard and
    `docs/reference.md`, so it must make sense without its neighbours.
    """

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
