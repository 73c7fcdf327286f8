"""The fields of a job spec, and the rules that concern one field alone."""

import math
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from rowwise.encoding.bags import MultiValued
from rowwise.families.base import ModelFamily
from rowwise.families.registry import family_named, family_names
from rowwise.families.tasks import TASKS, Task
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings, YogiSettings
from rowwise.settings.parameters import PARAMETERS
from rowwise.settings.stock import STOCK
from rowwise.settings.tables import Combiner
from rowwise_tasks.config import Accelerator
from rowwise_tasks.spec.data import Data
from rowwise_tasks.spec.fields import Count, Name, Section, Tags

OPTIMIZERS: dict[str, type[OptimizerSettings]] = {
    **PARAMETERS,
    "sm3": SM3Settings,
    "yogi": YogiSettings,
    **STOCK,
}

DEFAULT_EMBEDDING_DIM = 32
Devices = Annotated[int, Field(ge=1, le=2**14)]


class TableSpec(Section):
    embedding_dim: Count | None = None
    """The width of a row. By default `embedding.embedding_dim`."""
    ids: Literal["vocabulary", "hash", "integer"] = "vocabulary"
    """How an id finds its row."""
    vocabulary_size: Count | None = None
    """The number of rows, for `hash` and `integer` ids."""
    min_count: Count = 1
    """An id with fewer training rows gets the unknown row."""
    combiner: Combiner | None = None
    """How the rows of several ids in a cell become one. By default `mean`."""


class FeatureSpec(Section):
    table: Name
    """The table that this column reads. Features may share one."""
    separator: Name | None = None
    """What stands between several ids in a cell."""
    weight_column: Name | None = None
    """The column with a weight for each of those ids."""
    max_sequence_length: Annotated[int, Field(ge=0, le=4096)] | None = None
    """Keeps this many ids in order, and does not combine them."""


class Tpu(Section):
    num_hosts: Devices | None = None
    """The TPU's hosts."""
    num_tensor_cores: Devices | None = None
    """Its cores, which must divide the batch."""
    pipeline_execution_with_tensor_core: bool | None = None
    """Overlaps SparseCore's steps with those of the dense part."""
    max_ids_per_partition: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most that one SparseCore sends to another in a step. By default it follows the data."""
    max_unique_ids_per_partition: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The same for distinct ids."""


class Embedding(Section):
    tables: dict[Name, TableSpec] = {}
    """By name."""
    features: dict[Name, FeatureSpec] = {}
    """By id column."""
    columns: list[Name] = []
    """The short form: one table for each of these columns, named after it. With no id column at
    all, `data.user` and `data.item`."""
    embedding_dim: Count | None = None
    """For each table that sets none. By default 32."""
    min_count: Count | None = None
    """For the short form's tables. By default 1."""
    placement: Literal["auto", "default_device", "sparsecore"] = "auto"
    """Where a TPU keeps the tables."""
    tpu: Tpu | None = None
    """A TPU's embedding settings."""

    @property
    def all_tables(self) -> dict[str, TableSpec]:
        """With those of the short form, sorted so that the order of keys changes no result."""
        short_form = dict.fromkeys(self.columns, TableSpec(min_count=self.min_count or 1))
        return dict(sorted((short_form | self.tables).items()))

    @property
    def multi(self) -> dict[str, MultiValued]:
        """The multi-valued features."""
        tables = self.all_tables
        return {
            column: MultiValued(
                feature.separator,
                feature.weight_column,
                feature.max_sequence_length or 0,
                tables.get(feature.table, TableSpec()).combiner or "mean",
            )
            for column, feature in sorted(self.features.items())
            if feature.separator or feature.weight_column or feature.max_sequence_length
        }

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
    type: str = Field(default="factorization", json_schema_extra={"enum": list(family_names())})
    """The family. The other keys are its arguments."""

    def family(self) -> ModelFamily:
        return family_named(self.type)(**self.arguments)


class Schedule(Section):
    type: Literal["constant", "linear", "cosine", "exponential"] = "constant"
    """The decay after the warm-up."""
    warmup_steps: Annotated[int, Field(ge=0, le=2**53)] = 0
    """Step n of these has n / `warmup_steps` of the rate."""
    decay_steps: Count | None = None
    """After these the rate stays put. By default the rest of the job, which a restore may
    lengthen."""
    final_fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    """Of the rate, at the decay's end. By default 0, but `exponential` needs it above that."""

    def rate(self, ops: Any, peak: float, step: Any, total_steps: int) -> Any:
        """Steps count from 0. `ops` is NumPy or `keras.ops`."""
        warmup, final = self.warmup_steps, self.final_fraction or 0.0
        done = ops.clip((step - warmup) / (self.decay_steps or max(1, total_steps - warmup)), 0, 1)
        match self.type:
            case "linear":
                factor = final + (1 - final) * (1 - done)
            case "cosine":
                factor = final + (1 - final) * (1 + ops.cos(math.pi * done)) / 2
            case "exponential":
                factor = ops.power(final, done)
            case "constant":
                factor = 1.0
        return peak * factor * ops.minimum((step + 1) / max(1, warmup), 1.0)


class Optimizer(Typed):
    variables: list[str] = Field(min_length=1)
    """Globs over the variables' names, in which `*` crosses `/`."""
    type: str = Field(json_schema_extra={"enum": list(OPTIMIZERS)})
    """The rule. The other keys are its arguments."""
    schedule: Schedule | None = None
    """Multiplies `learning_rate` by a factor that depends on the step."""

    def settings(self) -> OptimizerSettings:
        return OPTIMIZERS[self.type](**self.arguments)


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """A total, counted across restores. With no `max_steps` either, 10."""
    max_steps: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """Likewise. The first limit reached ends the job. Only a warm start may have 0."""
    batch_size: Annotated[int, Field(ge=1, le=2**24)] = 512
    """An epoch's last batch may be short."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """Decides the first weights, the held-out rows and the order of the rows."""
    eval_every_steps: Count | None = None
    """By default, each epoch. The last step is evaluated too, and may be the best."""
    early_stopping_patience: Count | None = None
    """Stop after this many evaluations in a row without a new best."""
    checkpoint_every_steps: Count | None = None
    """Save at each multiple of this."""
    checkpoint_every_seconds: Annotated[float, Field(ge=0)] | None = 300
    """Of training, less any wait for a checkpoint. 0 turns it off."""
    keep_checkpoints: Count = 3
    """The newest are kept, and the best as well."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """By default the first worker's cores. Kept across restores, as it changes a result's last
    bits."""
    precision: Literal["float32", "tensorfloat32", "mixed_bfloat16", "mixed_float16"] = "float32"
    """Of the dense part's arithmetic. `tensorfloat32` makes a GPU's matrix products faster. Tables
    stay in float32."""

    def total_steps(self, steps_per_epoch: int, dropped: int = 0) -> int:
        """Applied steps. A dropped one uses up its batch of an epoch, and none of `max_steps`."""
        limits = self.epochs and self.epochs * steps_per_epoch - dropped, self.max_steps
        return min(limit for limit in limits if limit is not None)


class Distribution(Section):
    strategy: Literal["single", "mirrored", "sharded", "parameter_server"] = "single"
    """One device; one machine's devices, each with a copy of the tables or with some of their rows;
    or a cluster."""
    workers: Devices | None = None
    """How many replicas or shards, or how many workers of a local cluster."""
    servers: Devices | None = None
    """How many parameter servers."""
    staleness: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Drop a gradient if more steps than this were applied while it was computed."""

    @property
    def local_workers(self) -> int:
        """How many virtual devices a CPU makes, or how many processes a local cluster."""
        return self.workers or 2


class WarmStart(Section):
    job: Name | None = None
    """The job whose model to start from."""
    checkpoint_id: Name | None = None
    """One of its checkpoints. By default the best."""
    model: Name | None = None
    """Or a model's name."""


class JobSpec(Section):
    name: Name = "job"
    """A label for people."""
    tags: Tags | None = None
    """To find the job by: letters, digits, spaces and `_.:=/-`."""
    data: Data
    """The files, and what their columns mean."""
    embedding: Embedding
    """The id columns and their tables."""
    model: Model = Model()
    """What turns a row's embeddings and numbers into a score."""
    optimizer: dict[Name, Optimizer] | None = None
    """By a name of your choice. By default, a layout that suits the model and batch size."""
    training: Training = Training()
    """How long, and when to evaluate and save."""
    distribution: Distribution = Distribution()
    """Several devices or machines."""
    accelerator: Accelerator = "cpu"
    """The kind of worker."""
    warm_start: WarmStart | None = None
    """Start from another job's model, on new data."""

    @model_validator(mode="before")
    @classmethod
    def _embed_the_user_and_item(cls, document: Any) -> Any:
        """Naming those two columns is enough, if no other id column is listed."""
        if not isinstance(document, dict) or not isinstance(data := document.get("data"), dict):
            return document
        pair, given = [data.get("user"), data.get("item")], document.get("embedding", {})
        if not all(isinstance(name, str) and name for name in pair) or not isinstance(given, dict):
            return document
        if given.keys() & {"columns", "features", "tables"}:
            return document
        return document | {"embedding": given | {"columns": list(dict.fromkeys(pair))}}

    @property
    def task(self) -> Task:
        """The task that `data.task` names."""
        return TASKS[self.data.task]

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        return dict(sorted((self.optimizer or {}).items()))

    def for_evaluation(self) -> "JobSpec":
        """The spec without the settings that place a training job: an evaluation needs none."""
        embedding = self.embedding.model_copy(update={"placement": "auto", "tpu": None})
        return self.model_copy(update={"embedding": embedding, "distribution": Distribution()})

    def document(self) -> dict[str, Any]:
        """As JSON. Unset fields are left out, but an argument that is set to null stays."""
        document = self.model_dump(mode="json", exclude_none=True)
        for name, optimizer in self.optimizers.items():
            document["optimizer"][name] |= optimizer.arguments
        return document
