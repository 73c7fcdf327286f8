"""A spec's `data`: its sources, their formats, and what the columns mean."""

import codecs
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Discriminator, Field, Tag, WrapValidator, field_serializer

from rowwise.encoding.roles import Roles
from rowwise.encoding.transforms import TransformType
from rowwise.families.tasks import TaskName
from rowwise_tasks.spec.fields import BRANCHES, Name, Path, Section

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
ANY_COLUMN = "*"
DEFAULT_BUCKETS = 32

Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
Location = Annotated[Text, Field(min_length=1)]
DecimalMark = Literal[".", ","]
DateOrder = Literal["day_first", "month_first", "year_first"]
_ONE, _ENTRY, _LIST = BRANCHES
_NOT_FOR_FILES = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def is_dataset_id(source: str) -> bool:
    return re.fullmatch("data_[0-9a-f]{22}", source) is not None


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("Name an encoding such as 'utf-8', 'utf-16' or 'cp1252'") from None
    if (known := codecs.lookup(name).name) in _NOT_FOR_FILES:
        raise ValueError("That is no encoding of files. Name one such as 'utf-8' or 'cp1252'")
    return known


def _delimiter(text: str) -> str:
    if text == "\\t":  # As it is typed in a shell, or in YAML's single quotes.
        return "\t"
    if not 0 < len(text) <= 8 or not text.isascii() or set(text) & set('"\r\n\0'):
        raise ValueError("Give one ASCII character, such as ';', or a few, such as '::'")
    # A space beside a delimiter is padding, and quotes still count there.
    return text.strip(" ") or " "


class Format(Section):
    type: Literal["csv", "parquet", "jsonl", "xlsx"] | None = None
    """By default by the file's name, and else `csv`, which is any delimited text. `jsonl` reads a
    JSON array too, and `xlsx` any workbook."""
    compression: Literal["none", "gzip", "bz2", "xz", "zip", "zstd"] | None = None
    """By default by the file's name. A `zip` holds one file."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """By default the usual one that fits. With several characters, quotes have no meaning."""
    quotes: bool | None = None
    """`false` reads `"` as any other character. `true` allows a quoted cell whose lines look like
    rows, which is otherwise taken for a stray quote."""
    sheet: Name | None = None
    """The sheet of a workbook. By default the largest visible one."""
    columns: list[Name] | None = None
    """The names, for a file with no header."""
    skip_rows: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Lines to pass over at the top."""
    decimal: Literal["auto", ".", ","] = "auto"
    """The decimal mark. With `auto`, each column's values settle it."""
    date_order: DateOrder | None = None
    """How to read `03/04/2024` or `03/04/24`. By default the column's values settle it."""
    encoding: Annotated[Name, AfterValidator(_text_encoding)] = "utf-8"
    """Such as `cp1252`. A byte-order mark at the start of the file comes before this."""
    missing: list[Text] | None = None
    """Texts that stand for a blank in any column, such as `?` or `-999`."""

    def under(self, other: "Format") -> "Format":
        """With the fields that `other` sets, null included."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))


class NotationSpec(Section):
    decimal: DecimalMark | None = None
    """The column's decimal mark."""
    date_order: DateOrder | None = None
    """The order of its day, month and year."""


class Entry(Section):
    source: Location
    format: Format = Format()

    @field_serializer("format")
    def _as_given(self, form: Format) -> dict[str, Any]:
        return form.model_dump(exclude_unset=True)


class Input(NamedTuple):
    source: str
    format: Format


def _branch(value: Any) -> str:
    return _ENTRY if isinstance(value, dict | Entry) else _ONE


_Source = Annotated[
    Annotated[Location, Tag(_ONE)] | Annotated[Entry, Tag(_ENTRY)], Discriminator(_branch)
]
Sources = Annotated[
    Annotated[_Source, Tag(_ONE)] | Annotated[list[_Source], Field(min_length=1), Tag(_LIST)],
    Discriminator(lambda value: _LIST if isinstance(value, list) else _ONE),
]


def _one_fault(value: Any, handler: Any) -> Any:
    try:
        return handler(value)
    except ValueError:  # A union would report one for each of its branches.
        raise ValueError("Give a label as the file spells it, or a list of them") from None


_Label = Name | bool | int | float
Labels = Annotated[_Label | Annotated[list[_Label], Field(min_length=1)], WrapValidator(_one_fault)]


class TransformSpec(Section):
    type: TransformType = "standardize"
    """How the number becomes an input."""
    buckets: Annotated[int, Field(ge=2, le=1024)] | None = None
    """For `quantile_buckets`. By default 32."""

    @property
    def bucket_count(self) -> int:
        return (self.buckets or DEFAULT_BUCKETS) if self.type == "quantile_buckets" else 0


class Data(Section):
    train: Sources
    """The training rows: a source, or a list of them."""
    validation: Sources | None = None
    """The same, for the validation rows."""
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Without `validation`, the share of `train` to hold out. By default 0.1. At 0 the job has no
    evaluations."""
    time_column: Name | None = None
    """Holds out the latest rows, and not a random share."""
    leave_last_out: bool | None = None
    """Holds out each user's latest row. It needs `user` and `time_column`."""
    test: Sources | None = None
    """Sources that are scored once, from the best checkpoint, into `test_metrics`."""
    label: Name | None = None
    """The column to predict. Retrieval has none."""
    task: TaskName
    """A number, one of two classes, or the items that a user goes for."""
    user: Name | None = None
    """The id column of users. Retrieval and `two_tower` need it."""
    item: Name | None = None
    """Likewise, of items."""
    item_features: list[Name] | None = None
    """The inputs that describe the item. All others go with the user."""
    positive_label: Labels | None = None
    """For text labels: a value, or a list."""
    negative_label: Labels | None = None
    """The labels that are known to be negative."""
    weight_column: Name | None = None
    """Sample weights."""
    numeric: list[Name] = []
    """Columns of numbers."""
    transforms: dict[Name, TransformSpec] | None = None
    """By numeric column, or `*` for the rest."""
    format: Format = Format()
    """How the files are read."""
    notations: dict[Name, NotationSpec] | None = None
    """By column, how to read values that a file leaves open to two readings. A warm start and an
    evaluation get those of their model."""

    def entries(self, split: Split) -> dict[Path, str | Entry]:
        """As they were given, by their place in the spec."""
        given = getattr(self, split) or []
        if not isinstance(given, list):
            return {("data", split): given}
        return {("data", split, index): entry for index, entry in enumerate(given)}

    def inputs(self, split: Split) -> dict[Path, Input]:
        return {
            path: Input(entry, self.format)
            if isinstance(entry, str)
            else Input(entry.source, self.format.under(entry.format))
            for path, entry in self.entries(split).items()
        }

    def sources(self, *splits: Split) -> list[str]:
        return [each.source for split in splits for each in self.inputs(split).values()]

    @property
    def all_sources(self) -> list[str]:
        return self.sources(*SPLITS)

    @property
    def holds_out(self) -> bool:
        """Whether the validation rows are taken from `train`."""
        return bool(self.validation_fraction or self.leave_last_out)

    @property
    def roles(self) -> Roles | None:
        if self.user is None or self.item is None:
            return None
        return Roles(self.user, self.item, sorted(self.item_features or ()))

    @property
    def dataset_ids(self) -> list[str]:
        return list(filter(is_dataset_id, self.all_sources))

    @property
    def missing(self) -> list[str]:
        """The training files' marks for a blank, which the model keeps."""
        marks = (
            mark for each in self.inputs("train").values() for mark in each.format.missing or ()
        )
        return sorted({mark.strip() for mark in marks})

    def transform_of(self, column: str) -> TransformSpec:
        given = self.transforms or {}
        return given.get(column) or given.get(ANY_COLUMN) or TransformSpec()
