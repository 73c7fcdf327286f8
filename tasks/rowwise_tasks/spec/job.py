"""The fields of a job spec, and the rules that concern one field alone."""

import codecs
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WrapValidator

from rowwise.settings.models import FAMILIES, Family, Task
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings, YogiSettings
from rowwise.settings.parameters import PARAMETERS
from rowwise.settings.stock import STOCK

OPTIMIZERS: dict[str, type[OptimizerSettings]] = {
    **PARAMETERS,
    "sm3": SM3Settings,
    "yogi": YogiSettings,
    **STOCK,
}

DEFAULT_EMBEDDING_DIM = 32

Path = tuple[str | int, ...]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Location = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=1, le=2**53)]


def _one_or_more(value: Any, handler: Any) -> Any:
    # A union would report one fault for each of its branches.
    try:
        return handler(value)
    except ValueError:
        raise ValueError(
            "Give a data set's id, a path or a URL, or a list of one or more"
        ) from None


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("Name an encoding such as 'utf-8', 'utf-16' or 'cp1252'") from None
    return codecs.lookup(name).name


def _delimiter(text: str) -> str:
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError("Give one ASCII character, such as ';'")
    return text


def is_dataset_id(source: str) -> bool:
    return re.fullmatch("data_[0-9a-f]{22}", source) is not None


Sources = Annotated[
    Location | Annotated[list[Location], Field(min_length=1)], WrapValidator(_one_or_more)
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Format(Section):
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] = "."
    encoding: Annotated[Name, AfterValidator(_text_encoding)] = "utf-8"


class Data(Section):
    train: Sources
    validation: Sources | None = None
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    label: Name
    task: Task
    numeric: list[Name] = []
    format: Format = Format()

    def sources(self, split: Literal["train", "validation"]) -> dict[Path, str]:
        """A split's, by their place in the spec."""
        given = getattr(self, split) or []
        if isinstance(given, str):
            return {("data", split): given}
        return {("data", split, index): source for index, source in enumerate(given)}

    @property
    def all_sources(self) -> list[str]:
        return [*self.sources("train").values(), *self.sources("validation").values()]

    @property
    def dataset_ids(self) -> list[str]:
        return list(filter(is_dataset_id, self.all_sources))


class TableSpec(Section):
    embedding_dim: Count | None = None
    ids: Literal["vocabulary"] = "vocabulary"
    min_count: Count = 1


class FeatureSpec(Section):
    table: Name


class Embedding(Section):
    tables: dict[Name, TableSpec] = {}
    features: dict[Name, FeatureSpec] = {}
    columns: list[Name] = []
    embedding_dim: Count | None = None

    @property
    def all_tables(self) -> dict[str, TableSpec]:
        """With those of the short form, sorted so that the order of keys changes no result."""
        return dict(sorted((dict.fromkeys(self.columns, TableSpec()) | self.tables).items()))

    @property
    def table_of(self) -> dict[str, str]:
        """Each id column's table, in the order of the model's inputs."""
        long_form = {column: feature.table for column, feature in self.features.items()}
        return dict(sorted(({column: column for column in self.columns} | long_form).items()))

    @property
    def widths(self) -> dict[str, int]:
        default = self.embedding_dim or DEFAULT_EMBEDDING_DIM
        return {name: table.embedding_dim or default for name, table in self.all_tables.items()}


class Typed(Section):
    """A `type` and its arguments, which `rowwise.settings` checks."""

    model_config = ConfigDict(extra="allow")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Model(Typed):
    type: str = Field(default="factorization", json_schema_extra={"enum": list(FAMILIES)})

    def family(self) -> Family:
        return FAMILIES[self.type](**self.arguments)


class Optimizer(Typed):
    variables: list[str] = Field(min_length=1)
    type: str = Field(json_schema_extra={"enum": list(OPTIMIZERS)})

    def settings(self) -> OptimizerSettings:
        return OPTIMIZERS[self.type](**self.arguments)


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10**9)] | None = None
    max_steps: Count | None = None
    batch_size: Annotated[int, Field(ge=1, le=2**24)] = 512
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    eval_every_steps: Count | None = None
    early_stopping_patience: Count | None = None
    checkpoint_every_steps: Count | None = None
    checkpoint_every_seconds: Annotated[float, Field(ge=0)] | None = 300
    keep_checkpoints: Count = 3
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None

    def total_steps(self, steps_per_epoch: int) -> int:
        limits = self.epochs and self.epochs * steps_per_epoch, self.max_steps
        return min(limit for limit in limits if limit)


class JobSpec(Section):
    name: Name = "job"
    data: Data
    embedding: Embedding
    model: Model = Model()
    optimizer: dict[Name, Optimizer] | None = None
    training: Training = Training()
    accelerator: Literal["cpu", "gpu"] = "cpu"

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        return dict(sorted((self.optimizer or {}).items()))

    def document(self) -> dict[str, Any]:
        """As JSON. Unset fields are left out, but an argument that is set to null stays."""
        document = self.model_dump(mode="json", exclude_none=True)
        for name, optimizer in self.optimizers.items():
            document["optimizer"][name] |= optimizer.arguments
        return document
