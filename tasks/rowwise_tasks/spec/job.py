"""The fields of a job spec, and the rules that concern one field alone."""

import math
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from rowwise.encoding.bags import MultiValued
from rowwise.families.base import ModelFamily
from rowwise.families.metrics import LIST_LENGTH
from rowwise.families.monitor import Metric
from rowwise.families.registry import NoFamily, family_named, family_names
from rowwise.families.several_labels import Head, SeveralLabels
from rowwise.families.signature import HISTORY
from rowwise.families.softmax import Sampling
from rowwise.families.tasks import REGRESSION, TASKS, Binary, Task
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings, YogiSettings
from rowwise.settings.parameters import PARAMETERS
from rowwise.settings.stock import STOCK
from rowwise.settings.tables import Combiner
from rowwise_tasks.config import Accelerator
from rowwise_tasks.spec.data import Data, Entry, Format, Input, Source
from rowwise_tasks.spec.fields import Count, Name, Section, Tags

OPTIMIZERS: dict[str, type[OptimizerSettings]] = {
    **PARAMETERS,
    "sm3": SM3Settings,
    "yogi": YogiSettings,
    **STOCK,
}
"""The settings class of each optimizer `type` that a spec may name."""

DEFAULT_EMBEDDING_DIM = 32
FamilyClass = type[ModelFamily]
Devices = Annotated[int, Field(ge=1, le=2**14)]


class TableSpec(Section):
    """An embedding table: its width, and how ids map to its rows."""

    embedding_dim: Count | None = None
    """The width of the table's rows. The default is `embedding.embedding_dim`."""
    ids: Literal["vocabulary", "hash", "integer"] = "vocabulary"
    """How an id maps to a row: `vocabulary` gives each id in the training data its own row, `hash`
    hashes it into one of `vocabulary_size` rows, and `integer` uses the id itself."""
    vocabulary_size: Count | None = None
    """The number of hash buckets for `hash` ids, or of possible values for `integer` ids. Both need
    it, and a `vocabulary` table takes none."""
    min_count: Count = 1
    """How often an id must appear in the training data to get its own row. Rarer ids share the row
    for unknown ids."""
    combiner: Combiner | None = None
    """How the embeddings of several ids in one cell are pooled into one vector. The default is
    `mean`."""
    initial_vectors: Source | None = None
    """A source of pretrained vectors to start the table from, with the columns `id` and `vector`,
    as `export_vectors` writes them."""
    frozen: bool | None = None
    """Whether the table's embeddings stay as they start: as `initial_vectors`, or as in the parent
    of a warm start. No optimizer owns them."""


class FeatureSpec(Section):
    """An id column: the table that it looks up, and how to read a cell with several ids."""

    table: Name
    """The name of the table in which this column's ids are looked up. Several features may share a
    table."""
    separator: Name | None = None
    """The text between the ids of a cell that holds several, such as `|`."""
    weight_column: Name | None = None
    """The column that holds a weight for each id in this feature's cell. By default each weight is
    1."""
    max_sequence_length: Annotated[int, Field(ge=0, le=4096)] | None = None
    """How many of a cell's ids to keep as a sequence, in order, instead of pooling them. A longer
    sequence is cut, and a shorter one is padded with zeros."""


class Tpu(Section):
    """The TPU that a job expects, and the settings of its SparseCores."""

    num_hosts: Devices | None = None
    """The number of hosts that the TPU must have."""
    num_tensor_cores: Devices | None = None
    """The number of cores that the TPU must have. It must divide `training.batch_size`."""
    pipeline_execution_with_tensor_core: bool | None = None
    """Whether to overlap SparseCore's lookups with the dense part of the model. A step may then
    read rows that are two steps old."""
    max_ids_per_partition: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most ids that one SparseCore may send to another in a step. By default the limit is set
    from the data."""
    max_unique_ids_per_partition: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most distinct ids that one SparseCore may send to another in a step. By default the limit
    is set from the data."""


class Embedding(Section):
    """The id columns of a model and their embedding tables."""

    tables: dict[Name, TableSpec] = {}
    """The embedding tables, by a name of your choice."""
    features: dict[Name, FeatureSpec] = {}
    """The id columns that look up `tables`, by the column's name."""
    columns: list[Name] = []
    """Id columns that each get a table of their own, named after the column. This is short for
    listing them in `features` and `tables`. If the spec lists no id column at all, the default is
    `data.user` and `data.item`, or for a `transformer` the item alone."""
    embedding_dim: Count | None = None
    """The width of the rows of each table that sets no width of its own. The default is 32."""
    min_count: Count | None = None
    """How often an id of `embedding.columns` must appear in the training data to get its own row.
    The default is 1."""
    placement: Literal["auto", "default_device", "sparsecore"] = "auto"
    """Where a TPU keeps the tables. `auto` uses SparseCore if the TPU has it and the spec allows
    it."""
    tpu: Tpu | None = None
    """The TPU that the job expects, and the settings of its SparseCores."""

    @property
    def all_tables(self) -> dict[str, TableSpec]:
        """Every table by name, including those that `columns` implies.

        They are sorted, so that the order of a spec's keys changes no result.
        """
        short_form = dict.fromkeys(self.columns, TableSpec(min_count=self.min_count or 1))
        return dict(sorted((short_form | self.tables).items()))

    @property
    def pretrained(self) -> dict[str, Input]:
        """The source and format of each table's `initial_vectors`, by the table's name."""
        return {
            name: Input(x.source, x.format) if isinstance(x, Entry) else Input(x, Format())
            for name, table in sorted(self.tables.items())
            if (x := table.initial_vectors)
        }

    @property
    def multi(self) -> dict[str, MultiValued]:
        """How each multi-valued column's ids are split, weighted and pooled."""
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
        """The name of each id column's table, in the order of the model's inputs."""
        long_form = {column: feature.table for column, feature in self.features.items()}
        return dict(sorted(({column: column for column in self.columns} | long_form).items()))

    @property
    def widths(self) -> dict[str, int]:
        """The `embedding_dim` of each table, with defaults applied."""
        default = self.embedding_dim or DEFAULT_EMBEDDING_DIM
        return {name: table.embedding_dim or default for name, table in self.all_tables.items()}


class Typed(Section):
    """A section with a `type`, whose other keys are arguments that `rowwise.settings` checks."""

    model_config = ConfigDict(extra="allow")

    @property
    def arguments(self) -> dict[str, Any]:
        """The keys that are not declared fields, with their values."""
        return dict(self.model_extra or {})


class Model(Typed):
    """A model family and its arguments."""

    type: str = Field(default="factorization", json_schema_extra={"enum": list(family_names())})
    """The model family. The section's other keys are that family's arguments."""

    @property
    def kind(self) -> FamilyClass:
        """The family's class, or the plain base class if it is not installed."""
        try:
            return family_named(self.type)
        except NoFamily:  # Validation reports that.
            return ModelFamily

    def family(self) -> ModelFamily:
        """Build the family from its arguments, which must be valid."""
        return family_named(self.type)(**self.arguments)


class BoostedTrees(Section):
    """Gradient-boosted trees, whose scores are blended with the network's."""

    max_trees: Annotated[int, Field(ge=1, le=10_000)] = 2000
    """The most trees in each of a label's two ensembles. Boosting stops sooner if the validation
    loss stops falling."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.07
    """The factor on each tree's output. A lower one takes more trees."""
    max_leaves: Annotated[int, Field(ge=2, le=1024)] = 31
    """The most leaves in a tree."""
    max_depth: Annotated[int, Field(ge=1, le=16)] = 10
    """The most tests between a tree's root and a leaf."""
    max_rows: Annotated[int, Field(ge=1000, lt=2**31)] | None = None
    """The most training rows to fit the trees to, and validation rows to stop them by. The default
    is 25 million divided by the number of input columns."""
    all_rows: bool | None = None
    """Whether the model's trees also learn from the rows that are held out of `data.train`. The
    validation metrics then come from a first set of trees, which has not seen those."""
    refit: bool | None = None
    """Whether a warm start grows new trees from its own rows. By default it keeps its parent's.
    Later warm starts do not inherit this."""

    def most_rows(self, columns: int) -> int:
        """Return `max_rows`, or its default for this many input columns."""
        return self.max_rows or 25_000_000 // max(1, columns)


class Schedule(Section):
    """A learning-rate schedule: a linear warm-up, followed by a decay."""

    type: Literal["constant", "linear", "cosine", "exponential"] = "constant"
    """How the learning rate decays after the warm-up."""
    warmup_steps: Annotated[int, Field(ge=0, le=2**53)] = 0
    """The number of steps over which the learning rate rises linearly to its full value. Step n
    uses n / `warmup_steps` of it."""
    decay_steps: Count | None = None
    """The number of steps that the decay takes, after which the learning rate stays constant. By
    default it takes the rest of the job, so a restore that lengthens the job stretches it."""
    final_fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    """The fraction of the learning rate that is left at the end of the decay. The default is 0, but
    an `exponential` decay needs a value above 0."""

    def rate(self, ops: Any, peak: float, step: Any, total_steps: int) -> Any:
        """Return the learning rate at a step.

        Args:
            ops: NumPy or `keras.ops`, whichever suits `step`.
            peak: The full learning rate.
            step: The step, counted from 0.
            total_steps: The job's length, which the decay fills unless `decay_steps` is set.
        """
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
    """An optimizer, its arguments, and the variables that it trains."""

    variables: list[str] = Field(min_length=1)
    """Globs that select this optimizer's variables by name, such as `tables/*`. A `*` also matches
    `/`."""
    type: str = Field(json_schema_extra={"enum": list(OPTIMIZERS)})
    """The kind of optimizer. The section's other keys, apart from `variables` and `schedule`, are
    its arguments."""
    schedule: Schedule | None = None
    """A warm-up and a decay, which multiply `learning_rate` by a factor that depends on the
    step."""

    def settings(self) -> OptimizerSettings:
        """Build the optimizer's settings from its arguments, which must be valid."""
        return OPTIMIZERS[self.type](**self.arguments)


class Negatives(Section):
    """The items from which retrieval learns to tell each row's own: the batch's, and these."""

    uniform: Annotated[int, Field(ge=0, le=2**20)] = 0
    """How many items each step also draws uniformly. It is rounded up to a multiple of the batch's
    size."""
    mask_repeats: bool | None = None
    """Whether to leave a row's own item out of its negatives where the batch has it again. A
    `transformer` always does."""


class Training(Section):
    """How a job trains: its length, its batches, and when it evaluates and saves."""

    epochs: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """The total number of passes over the training rows, including those before a restore. The
    default is 10, unless `max_steps` is set."""
    max_steps: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """The total number of training steps, including those before a restore. If `epochs` is set too,
    the first limit reached ends the job. Only a warm start may set 0."""
    batch_size: Annotated[int, Field(ge=1, le=2**24)] = 512
    """The number of rows in each training step. An epoch's last batch may be smaller."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """The random seed, which decides the initial weights, the held-out rows and the order of the
    training rows."""
    negatives: Negatives | None = None
    """The negatives of retrieval. By default they are the other rows' items."""
    hide_item_ids: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of items whose id a step hides, so that the model learns to score a new item from
    its features. The default is 0.2 with `data.items`, and otherwise 0."""
    eval_every_steps: Count | None = None
    """The number of steps between evaluations on the validation rows. The default is one epoch. The
    last step is always evaluated too, and may turn out to be the best."""
    monitor: Annotated[str, Field(min_length=1, max_length=250)] | None = None
    """The validation metric that picks the best checkpoint, and drives early stopping and sweeps.
    The default is `rmse`, `auc`, `ndcg_at_10` or, with several labels, `total_loss`."""
    calibration: Literal["platt"] | None = None
    """How to calibrate the predictions on the validation rows. `platt` fits a slope and an
    intercept to each label's scores, which the model then applies wherever it predicts."""
    top_k: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The k of recall and NDCG. The default is 10, which retrieval always reports too."""
    early_stopping_patience: Count | None = None
    """Stop training after this many evaluations in a row without a new best result."""
    checkpoint_every_steps: Count | None = None
    """Save a checkpoint at each step that is a multiple of this number."""
    checkpoint_every_seconds: Annotated[float, Field(ge=0)] | None = 300
    """Save a checkpoint after this many seconds of training, not counting time spent waiting for a
    checkpoint. 0 turns timed checkpoints off."""
    keep_checkpoints: Count = 3
    """How many of the newest checkpoints to keep. The best checkpoint is kept as well."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The number of CPU threads to train with. The default is the number of cores of the first
    worker that takes the job. A restore keeps it, because it changes a result's last bits."""
    precision: Literal["float32", "tensorfloat32", "mixed_bfloat16", "mixed_float16"] = "float32"
    """The precision of the arithmetic in the model's dense part. `tensorfloat32` makes a GPU's
    matrix products faster. The tables always stay in float32."""

    def total_steps(self, steps_per_epoch: int, dropped: int = 0) -> int:
        """Return the number of steps that the job applies in all.

        Args:
            steps_per_epoch: The number of batches in an epoch.
            dropped: How many gradients were dropped as stale. Each used up a batch of its epoch,
                but does not count towards `max_steps`.
        """
        limits = self.epochs and self.epochs * steps_per_epoch - dropped, self.max_steps
        return min(limit for limit in limits if limit is not None)


class Distribution(Section):
    """How a job is spread over several devices or machines."""

    strategy: Literal["single", "mirrored", "sharded", "parameter_server"] = "single"
    """How to spread the job. `single` uses one device. `mirrored` gives each device of a machine a
    copy of the tables, and `sharded` gives each some of their rows. `parameter_server` uses a
    cluster."""
    workers: Devices | None = None
    """The number of replicas for `mirrored`, of shards for `sharded`, or of workers in a local
    cluster for `parameter_server`."""
    servers: Devices | None = None
    """The number of parameter servers, for the `parameter_server` strategy."""
    staleness: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """With parameter servers, drop a gradient if more than this many steps were applied while it
    was being computed. By default no gradient is dropped."""

    @property
    def local_workers(self) -> int:
        """The number of virtual devices on a CPU, or of worker processes in a local cluster."""
        return self.workers or 2


class WarmStart(Section):
    """The trained model that a job starts from, named by its job or by its name."""

    job: Name | None = None
    """The id of the job whose model to start from. Give either this or `model`."""
    checkpoint_id: Name | None = None
    """The checkpoint of `job` to start from. The default is its best checkpoint."""
    model: Name | None = None
    """The name of the model to start from. Give either this or `job`."""


class JobSpec(Section):
    """A training job: its data, model, optimizers and hardware."""

    name: Name = "job"
    """A name by which people can recognize the job."""
    tags: Tags | None = None
    """Tags to find the job by. A tag may have letters, digits, spaces and `_.:=/-`."""
    data: Data
    """The job's data files, and what their columns mean."""
    embedding: Embedding
    """The id columns and their embedding tables."""
    model: Model = Model()
    """The model that turns a row's embeddings and numbers into a prediction."""
    trees: BoostedTrees | None = None
    """Boosted trees to blend with the model, by a weight that the validation rows choose. By
    default there are none, and `{}` asks for them with their default settings."""
    optimizer: dict[Name, Optimizer] | None = None
    """The optimizers, each under a name of your choice. Every variable needs exactly one. The
    default is a layout that suits the model and the batch size."""
    training: Training = Training()
    """How long to train, and when to evaluate and save checkpoints."""
    distribution: Distribution = Distribution()
    """How to spread the job over several devices or machines."""
    accelerator: Accelerator = "cpu"
    """The kind of device to train on. Only a worker of that kind takes the job."""
    warm_start: WarmStart | None = None
    """Another job's model to start from, in order to train it further on new data."""

    @model_validator(mode="before")
    @classmethod
    def _embed_the_user_and_item(cls, document: Any) -> Any:
        """Default `embedding.columns` to the user and the item, if no id column is listed."""
        if not isinstance(document, dict) or not isinstance(data := document.get("data"), dict):
            return document
        pair, given = [data.get("user"), data.get("item")], document.get("embedding", {})
        if not all(isinstance(name, str) and name for name in pair) or not isinstance(given, dict):
            return document
        if given.keys() & {"columns", "features", "tables"}:
            return document
        if isinstance(model := document.get("model"), dict) and model.get("type") == "transformer":
            pair = pair[1:]  # It knows a user by their history alone.
        return document | {"embedding": given | {"columns": list(dict.fromkeys(pair))}}

    @property
    def task(self) -> Task:
        """The task that `data.task` or `data.labels` describes."""
        data = self.data
        if data.labels:
            return SeveralLabels({name: Head(x.task, x.weight) for name, x in data.labels.items()})
        if data.task == Binary.name and data.negative_sample_rate:
            return Binary(data.negative_sample_rate)
        return (
            TASKS[data.task] if data.task else REGRESSION
        )  # Validation reports that it lacks one.

    @property
    def history(self) -> int:
        """The length of `data.history`, or 0 if there is none or it has no table of items."""
        has_items = self.data.item in self.embedding.table_of
        return self.data.history.length if self.data.history and has_items else 0

    @property
    def table_of(self) -> dict[str, str]:
        """The table of each of the model's id columns. Any history is the last of them."""
        own = self.embedding.table_of
        return own | {HISTORY: own[self.data.item or ""]} if self.history else own

    @property
    def multi(self) -> dict[str, MultiValued]:
        """How each of the model's multi-valued columns is read, including any history."""
        history = {HISTORY: MultiValued(max_sequence_length=self.history)} if self.history else {}
        return self.embedding.multi | history

    @property
    def sampling(self) -> Sampling:
        """How a training step varies its items."""
        training, negatives = self.training, self.training.negatives or Negatives()
        masks = bool(negatives.mask_repeats or self.model.kind.is_sequential)
        uniform = -(-negatives.uniform // training.batch_size)
        return Sampling(uniform, masks, training.hide_item_ids or 0.0)

    @property
    def top_k(self) -> int:
        """The k of recall and NDCG."""
        return self.training.top_k or LIST_LENGTH

    @property
    def monitor(self) -> Metric:
        """The metric that picks the best checkpoint."""
        name = self.training.monitor
        return Metric.named(name) if name else self.task.monitor

    @property
    def all_sources(self) -> list[str]:
        """Every source that training reads: the three splits, and any pretrained vectors."""
        return [*self.data.all_sources, *(x.source for x in self.embedding.pretrained.values())]

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        """The optimizers, sorted by name."""
        return dict(sorted((self.optimizer or {}).items()))

    def for_evaluation(self) -> "JobSpec":
        """Return the spec without its placement and distribution, which only training needs."""
        embedding = self.embedding.model_copy(update={"placement": "auto", "tpu": None})
        return self.model_copy(update={"embedding": embedding, "distribution": Distribution()})

    def document(self) -> dict[str, Any]:
        """Return the spec as JSON, without null fields. An optimizer's null arguments stay."""
        document = self.model_dump(mode="json", exclude_none=True)
        for name, optimizer in self.optimizers.items():
            document["optimizer"][name] |= optimizer.arguments
        return document
