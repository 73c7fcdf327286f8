"""The details of an evaluation that do not fit in its metrics. This is a stored format."""

from pydantic import BaseModel, Field


class Bin(BaseModel):
    """One point of a reliability curve: about a tenth of the rows, with similar predictions."""

    prediction: float = Field(description="Their mean prediction.")
    label: float = Field(description="The share of them that is positive.")
    share: float = Field(description="Their share of all the rows.")


class Segment(BaseModel):
    """The metrics of the rows that have one value in a column."""

    value: str | None = Field(description="Null stands for all but the 50 most common values.")
    rows: int = Field(description="How many rows have it or, in retrieval, how many users.")
    metrics: dict[str, float] = Field(description="Those that these rows define.")


class Parts(BaseModel):
    """How a model with boosted trees is blended, and how each of its two parts does alone."""

    tree_counts: dict[str, int] = Field(description="The number of trees, by the label's column.")
    tree_weights: dict[str, float] = Field(description="Their weight in each label's score.")
    network: dict[str, float] = Field(description="The network's metrics, before calibration.")
    trees: dict[str, float] = Field(description="The trees' metrics, before calibration.")


class Report(BaseModel):
    """A model's reliability curves, and the metrics of its segments and parts, on one split."""

    reliability: dict[str, list[Bin]] = Field(description="By the column of each binary label.")
    segments: dict[str, list[Segment]] = Field(description="By the column of `data.segments`.")
    parts: Parts | None = Field(default=None, description="Null unless the spec has `trees`.")
