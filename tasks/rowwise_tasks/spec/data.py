"""The `data` section of a spec: its sources, their formats, and what the columns mean."""

import codecs
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Discriminator, Field, Tag, WrapValidator, field_serializer

from rowwise.encoding.roles import Roles
from rowwise.encoding.transforms import BUCKETED, Transform, TransformType
from rowwise.families.tasks import TaskName
from rowwise_tasks.spec.fields import BRANCHES, Name, Path, Section

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SideFile = Literal["items", "users"]
SIDE_FILES: tuple[SideFile, ...] = ("items", "users")
SOURCE_FIELDS: tuple[Split | SideFile, ...] = (*SPLITS, *SIDE_FILES)
ANY_COLUMN = "*"
DEFAULT_BUCKETS = 32

Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
Location = Annotated[Text, Field(min_length=1)]
DecimalMark = Literal[".", ","]
DateOrder = Literal["day_first", "month_first", "year_first"]
_ONE, _ENTRY, _LIST = BRANCHES
_NOT_FOR_FILES = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def is_dataset_id(source: str) -> bool:
    """Return whether a source is the id of an uploaded data set, and not a path or a URL."""
    return re.fullmatch("data_[0-9a-f]{22}", source) is not None


def _text_encoding(name: str) -> str:
    """Check that Python can read files in an encoding, and return its canonical name."""
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(
            "encoding must name a text encoding, such as 'utf-8', 'utf-16' or 'cp1252'"
        ) from None
    if (canonical := codecs.lookup(name).name) in _NOT_FOR_FILES:
        raise ValueError(
            "encoding must be one that files are saved in, such as 'utf-8' or 'cp1252'"
        )
    return canonical


def _delimiter(text: str) -> str:
    """Check a delimiter, and return it in the form that the reader splits at."""
    if text == "\\t":  # As it is typed in a shell, or in YAML's single quotes.
        return "\t"
    if not 0 < len(text) <= 8 or not text.isascii() or set(text) & set('"\r\n\0'):
        raise ValueError(
            "delimiter must be one ASCII character, such as ';', or a few, such as '::'"
        )
    # A space beside a delimiter is padding, and quotes still count there.
    return text.strip(" ") or " "


class Format(Section):
    """How to read a data file. Most settings are detected if you leave them out."""

    type: Literal["csv", "parquet", "jsonl", "xlsx"] | None = None
    """The file's format. By default it follows the file's name, and is otherwise `csv`, which means
    any delimited text. `jsonl` also reads a JSON array, and `xlsx` reads any workbook."""
    compression: Literal["none", "gzip", "bz2", "xz", "zip", "zstd"] | None = None
    """How the file is compressed. By default it follows the file's name. A `zip` archive must hold
    one file."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """The text between the cells of a row. By default it is the common delimiter that fits the
    file. If it has several characters, quotes have no special meaning."""
    quotes: bool | None = None
    """Whether `"` quotes a cell. `false` reads it as an ordinary character. `true` also allows a
    quoted cell whose lines look like rows, which by default is refused as a stray quote."""
    sheet: Name | None = None
    """The sheet of a workbook to read. By default it is the largest visible one."""
    columns: list[Name] | None = None
    """The names of the columns, in order, for a file that has no header."""
    skip_rows: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """How many lines to skip at the top of the file."""
    decimal: Literal["auto", ".", ","] = "auto"
    """The decimal mark of the file's numbers. With `auto`, it is detected from each column's
    values."""
    date_order: DateOrder | None = None
    """The order of day, month and year in dates such as `03/04/2024` or `03/04/24`. By default it
    is detected from the column's values."""
    encoding: Annotated[Name, AfterValidator(_text_encoding)] = "utf-8"
    """The file's text encoding, such as `cp1252`. A byte-order mark at the start of the file
    overrides it."""
    missing: list[Text] | None = None
    """Texts that stand for a missing value in any column, such as `?` or `-999`."""

    def under(self, other: "Format") -> "Format":
        """Return this format, overridden by each field that `other` sets, even to null."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))


class NotationSpec(Section):
    """How one column writes its numbers or dates, for values that can be read in two ways."""

    decimal: DecimalMark | None = None
    """The decimal mark of the column's numbers."""
    date_order: DateOrder | None = None
    """The order of day, month and year in the column's dates."""


class Entry(Section):
    """A source of rows that has format settings of its own."""

    source: Location
    """The id of an uploaded data set, or a file, folder, glob or URL under `ROWWISE_DATA_ROOTS`."""
    format: Format = Format()
    """Format settings for this source alone. They override those in `data.format`."""

    @field_serializer("format")
    def _as_given(self, form: Format) -> dict[str, Any]:
        """Leave out the unset fields, whose defaults would otherwise override `data.format`."""
        return form.model_dump(exclude_unset=True)


class Input(NamedTuple):
    """A source, and the format that it is read with once all overrides are applied."""

    source: str
    format: Format


def _branch(value: Any) -> str:
    return _ENTRY if isinstance(value, dict | Entry) else _ONE


Source = Annotated[
    Annotated[Location, Tag(_ONE)] | Annotated[Entry, Tag(_ENTRY)], Discriminator(_branch)
]
Sources = Annotated[
    Annotated[Source, Tag(_ONE)] | Annotated[list[Source], Field(min_length=1), Tag(_LIST)],
    Discriminator(lambda value: _LIST if isinstance(value, list) else _ONE),
]


def _one_fault(value: Any, handler: Any) -> Any:
    try:
        return handler(value)
    except ValueError:  # A union would report one for each of its branches.
        raise ValueError(
            "A positive or negative label must be spelled as in the file, alone or in a list"
        ) from None


_Label = Name | bool | int | float
Labels = Annotated[_Label | Annotated[list[_Label], Field(min_length=1)], WrapValidator(_one_fault)]


class TransformSpec(Section):
    """How a numeric column becomes an input of the model."""

    type: TransformType = "standardize"
    """The transform to apply. `standardize` scales to a mean of 0 and a standard deviation of 1,
    and `signed_log` takes a logarithm first. `quantile_buckets` gives a one-hot vector, and
    `piecewise_linear` a smooth version of it. `calendar` gives a time's hour and weekday."""
    buckets: Annotated[int, Field(ge=2, le=1024)] | None = None
    """The number of buckets for `quantile_buckets` or `piecewise_linear`. The default is 32."""
    missing_indicator: bool | None = None
    """Whether `standardize` or `signed_log` adds an input that is 1 where the value is missing. The
    other transforms always tell a missing value apart."""
    trend: bool | None = None
    """Whether `calendar` adds an input that rises from the first training time to the last. A later
    time counts as the last."""

    @property
    def unfitted(self) -> Transform:
        """The transform before it has seen any rows, which already has its final width."""
        buckets = (self.buckets or DEFAULT_BUCKETS) if self.type in BUCKETED else 0
        is_flagged = bool(self.missing_indicator) and not buckets and self.type != "calendar"
        trend = bool(self.trend) and self.type == "calendar"
        return Transform(type=self.type, buckets=buckets, missing_indicator=is_flagged, trend=trend)


class LabelSpec(Section):
    """One of several labels that a model predicts at once."""

    task: Literal["binary", "regression"]
    """Whether the label is one of two classes (`binary`), or a number (`regression`)."""
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """The weight of this label's loss in the sum that training minimizes."""
    positive_label: Labels | None = None
    """The text, or list of texts, that counts as positive in a `binary` label."""
    negative_label: Labels | None = None
    """The text, or list of texts, that is known to be negative."""


class History(Section):
    """The sequence of a user's earlier items, which each row gets as an input."""

    length: Annotated[int, Field(ge=1, le=512)] = 20
    """How many of the user's latest earlier items a row gets."""
    only_positive: bool | None = None
    """Whether to keep only the items of rows whose `binary` label is positive, such as clicks."""
    skip_ties: bool | None = None
    """Whether a row sees none of the user's rows that have the same time. Set it if those were
    shown together, as on one page. By default it sees those that come before it in the files."""


class Data(Section):
    """A job's data: where its rows come from, how they are split, and what the columns mean."""

    train: Sources
    """The source of the training rows, or a list of sources. A source is the id of an uploaded data
    set, or a file, folder, glob or URL under `ROWWISE_DATA_ROOTS`."""
    validation: Sources | None = None
    """The source of the validation rows, or a list of sources. By default the validation rows are
    held out from `train`."""
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the `train` rows to hold out for validation, when `validation` is not given. The
    default is 0.1. At 0 the job is not evaluated while it trains."""
    time_column: Name | None = None
    """The column with each row's time. If it is set, the latest rows are held out for validation
    instead of random ones."""
    leave_last_out: bool | None = None
    """Whether to hold out each user's latest row for validation. It needs `user` and
    `time_column`."""
    test: Sources | None = None
    """The source of the test rows, or a list of sources. They are scored once, with the best
    checkpoint, and the results are the job's `test_metrics`."""
    label: Name | None = None
    """The column to predict. Leave it out for retrieval, which has no label."""
    labels: Annotated[dict[Name, LabelSpec], Field(min_length=1, max_length=32)] | None = None
    """Several labels to predict at once, by their columns, in place of `label` and `task`. A row
    may leave any of them blank."""
    task: TaskName | None = None
    """What the model predicts: a number (`regression`), one of two classes (`binary`), or the items
    that a user will choose (`retrieval`). It is required, unless you give `labels`."""
    user: Name | None = None
    """The column of user ids. Retrieval and the `two_tower` model need it."""
    item: Name | None = None
    """The column of item ids. Retrieval and the `two_tower` model need it."""
    item_features: list[Name] | None = None
    """The input columns that describe the item. All other inputs count as describing the user. With
    `items`, they come from that source, and by default are all the inputs that it has."""
    items: Sources | None = None
    """A source with one row for each item, whose columns are joined to the rows on `item`. Every
    item in it can be recommended, even one that no row has."""
    users: Sources | None = None
    """A source with one row for each user, whose columns are joined to the rows on `user`."""
    user_features: list[Name] | None = None
    """The input columns to take from `users`. By default, all of them that it has."""
    history: History | None = None
    """Gives each row its user's latest earlier items. It needs `user`, `item` and `time_column`."""
    positive_label: Labels | None = None
    """The label, or list of labels, that counts as positive in a `binary` task whose labels are
    text. Every other label in the training rows counts as negative."""
    negative_label: Labels | None = None
    """The label, or list of labels, that is known to be negative. A label listed here is accepted
    even if the training rows lack it, or it resembles a `positive_label`."""
    weight_column: Name | None = None
    """The column of sample weights, which weight each row in the loss and the metrics."""
    negative_sample_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of a `binary` task's negative training rows to keep, such as 0.1. The model
    corrects for it, so its probabilities stay true. Validation and test rows are all kept."""
    group_column: Name | None = None
    """The column, such as a user or a session, within whose values a binary label's rows are ranked
    for `gauc`, recall and NDCG."""
    segments: Annotated[list[Name], Field(max_length=10)] | None = None
    """Columns, such as a country, for each of whose values the metrics are also reported."""
    numeric: list[Name] = []
    """The columns that the model reads as numbers."""
    transforms: dict[Name, TransformSpec] | None = None
    """The transform of each numeric column, by the column's name. The key `*` stands for all other
    numeric columns. By default a column is standardized."""
    format: Format = Format()
    """How to read the data files."""
    notations: dict[Name, NotationSpec] | None = None
    """How to read numbers and dates that a file leaves ambiguous, such as `1,479`, by the column's
    name. A warm start and an evaluation inherit the notations of their model."""

    def entries(self, split: Split | SideFile) -> dict[Path, str | Entry]:
        """Return a split's sources as the user gave them, by their path in the spec."""
        given = getattr(self, split) or []
        if not isinstance(given, list):
            return {("data", split): given}
        return {("data", split, index): entry for index, entry in enumerate(given)}

    def inputs(self, split: Split | SideFile) -> dict[Path, Input]:
        """Return a split's sources with their effective formats, by their path in the spec."""
        shared = self.format
        if split in SIDE_FILES:  # Its columns are others, so only the ways of writing carry over.
            shared = Format(
                **shared.model_dump(include={"decimal", "date_order", "encoding", "missing"})
            )
        return {
            path: Input(entry, shared)
            if isinstance(entry, str)
            else Input(entry.source, shared.under(entry.format))
            for path, entry in self.entries(split).items()
        }

    def sources(self, *splits: Split | SideFile) -> list[str]:
        """Return the data set ids, paths and URLs that these splits name."""
        return [each.source for split in splits for each in self.inputs(split).values()]

    @property
    def label_specs(self) -> dict[Path, tuple[str, LabelSpec]]:
        """Each label's column and settings, by the path of the section that has those settings."""
        if self.labels:
            return {("data", "labels", name): (name, x) for name, x in sorted(self.labels.items())}
        if self.label is None:
            return {}
        spec = LabelSpec(
            task="binary" if self.task == "binary" else "regression",
            positive_label=self.positive_label,
            negative_label=self.negative_label,
        )
        return {("data",): (self.label, spec)}

    @property
    def groupings(self) -> list[str]:
        """The columns by which held-out rows are grouped for their metrics, each once."""
        return list(dict.fromkeys(filter(None, (self.group_column, *(self.segments or ())))))

    @property
    def numeric_widths(self) -> dict[str, int]:
        """How many of the model's inputs each numeric column becomes."""
        return {column: self.transform_of(column).unfitted.width for column in self.numeric}

    @property
    def all_sources(self) -> list[str]:
        """The sources of all three splits, and of any side files."""
        return self.sources(*SOURCE_FIELDS)

    @property
    def joins(self) -> dict[SideFile, tuple[str, list[str]]]:
        """For each side file, the column that it is joined on and the columns that it gives."""
        given: dict[SideFile, tuple[str | None, list[str] | None]] = {
            "items": (self.item, self.item_features),
            "users": (self.user, self.user_features),
        }
        return {
            side: (key, x or []) for side, (key, x) in given.items() if key and getattr(self, side)
        }

    @property
    def joined_columns(self) -> set[str]:
        """The input columns that come from side files."""
        return {column for _, columns in self.joins.values() for column in columns}

    @property
    def lacks_validation(self) -> bool:
        """Whether the spec asks for no validation rows at all."""
        return self.validation is None and self.validation_fraction == 0

    @property
    def holds_out(self) -> bool:
        """Whether the validation rows are taken from `train`."""
        return bool(self.validation_fraction or self.leave_last_out)

    @property
    def roles(self) -> Roles | None:
        """The user, the item and the item's features, or None unless both columns are named."""
        if self.user is None or self.item is None:
            return None
        return Roles(self.user, self.item, sorted(self.item_features or ()))

    @property
    def missing(self) -> list[str]:
        """The texts that mean a missing value in the training files. The model keeps them."""
        marks = (
            mark for each in self.inputs("train").values() for mark in each.format.missing or ()
        )
        return sorted({mark.strip() for mark in marks})

    def transform_of(self, column: str) -> TransformSpec:
        """Return a numeric column's transform: its own, or that of `*`, or the default."""
        given = self.transforms or {}
        return given.get(column) or given.get(ANY_COLUMN) or TransformSpec()
