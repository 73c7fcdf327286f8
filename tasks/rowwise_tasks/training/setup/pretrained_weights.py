"""A model's initial weights, with pretrained vectors laid over its tables."""

from collections.abc import Iterator, Mapping

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.families.initial_weights import InitialWeights
from rowwise_tasks.data.pretrained import VectorFile
from rowwise_tasks.errors import Refusal


class PretrainedWeights:
    """A `Source` of the initial weights, in which each id with a pretrained vector has that.

    Attributes:
        notes: A warning for each table in which some ids have none. Reading the table adds it.
    """

    def __init__(
        self,
        random: InitialWeights,
        files: Mapping[str, VectorFile],
        encoder: Encoder,
        is_warm: bool,
    ) -> None:
        self._random, self._files, self._encoder = random, files, encoder
        self._variables = {x.path: x for x in random.architecture.table_variables()}
        self.notes: list[str] = []
        self._is_warm = is_warm

    def __call__(self, name: str, out: Array) -> None:
        self._random(name, out)
        for rows, values in self._pretrained(name):
            out[rows] = values

    def runs(self, name: str) -> Iterator[tuple[Array, Array]]:
        """Yield a table's random rows, and then the pretrained ones that replace them."""
        yield from self._random.runs(name)
        yield from self._pretrained(name)

    def _pretrained(self, name: str) -> Iterator[tuple[Array, Array]]:
        if (variable := self._variables.get(name)) is None or variable.table not in self._files:
            return
        table, known, found = variable.table, self._encoder.vocabularies[variable.table], 0
        for rows, vectors in self._files[table].by_row(known):
            if (values := getattr(vectors, variable.part)) is None:
                return
            if len(rows):
                yield rows, values
            found += len(rows)
        if not found:
            raise Refusal(
                f"The initial_vectors of the table {table!r} have none of its ids. Check that both "
                "files spell their ids alike."
            )
        if variable.part == "embeddings" and self._is_warm:
            self.notes.append(
                f"The initial_vectors of the table {table!r} serve only its new ids. Those that "
                f"the parent knew keep the parent's rows."
            )
        elif variable.part == "embeddings" and found < len(known):
            self.notes.append(
                f"{len(known) - found:,} of the {len(known):,} ids of the table {table!r} are not "
                "in its initial_vectors."
            )
