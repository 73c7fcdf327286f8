"""The predictor: a subprocess of the API that holds a runtime and the loaded models.

It reads one JSON request a line, and writes one JSON answer a line. Any recommendations follow
their answer's line, as JSON whose length the answer gives in `characters`, so that the API can pass
them on without parsing them.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rowwise.encoding.encoder import BadRows
from rowwise.encoding.frames import Row
from rowwise.inference.recommending import BadOption, RankBy, column_for
from rowwise.inference.trained import TrainedModel
from rowwise.settings.faults import Fault
from rowwise.tpu.protos import configuration_text
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs import trained
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.worker import processes

_WARM_MODELS = 4
_CHARACTERS_AT_ONCE = 4 << 20
# Limits on the work of one request, since all others wait for it.
_MOST_PRODUCTS = 1_000_000_000
_MOST_PAIRS = 10_000_000
_MOST_LISTED = 1_000_000


class ModelCache:
    """The few most recently used models, within half of the memory limit."""

    def __init__(self, config: Config) -> None:
        self._database, self._byte_limit = Database(config.database), config.memory_limit // 2
        self._config = config
        self._models: dict[str, TrainedModel] = {}

    def get(self, spec: dict[str, Any], manifest: dict[str, Any]) -> TrainedModel:
        """Return the model of a stored spec and manifest, loading it if it is not cached."""
        key = json.dumps([spec, manifest])
        if (model := self._models.pop(key, None)) is None:
            stored = Manifest.load(manifest)
            self._evict_for(stored.variables.size)
            model = trained.load(self._database, JobSpec.model_validate(spec), stored)
        self._models[key] = model
        return model

    def reread(self, model: TrainedModel, stored: dict[str, Any], column: str) -> None:
        """Add a column to a model's catalog, by reading its job's training files again."""
        spec, manifest = JobSpec.model_validate(stored["spec"]), Manifest.load(stored["manifest"])
        model.add_to_catalog(
            trained.reread_catalog(
                self._database, self._config, spec, manifest, model.encoder, [column]
            )
        )

    def _evict_for(self, size: int) -> None:
        def used() -> int:
            return sum(x.nbytes for model in self._models.values() for x in model.weights.values())

        while self._models and (
            len(self._models) >= _WARM_MODELS or used() + size > self._byte_limit
        ):
            del self._models[next(iter(self._models))]


def answer(models: ModelCache, request: dict[str, Any]) -> dict[str, Any]:
    """Carry out one request, and return its answer.

    A request with `configuration` asks for a TPU configuration's text. Any other names a model by
    `spec` and `manifest`, and asks to `recommend`, to predict `rows`, or only to load it. A bad
    request is answered with `faults`, and a checkpoint that cannot be loaded with `unreadable`.
    """
    if "configuration" in request:
        return {"text": configuration_text(request["configuration"])}
    try:
        model = models.get(request["spec"], request["manifest"])
        if "recommend" in request:
            return _recommend(models, model, request, **request["recommend"])
        return _predict(model, request["rows"]) if "rows" in request else {}
    except BadRows as error:
        return {"faults": [fault.under("rows") for fault in error.faults]}
    except BadOption as error:
        return {"faults": [(error.path, error.detail)]}
    except Refusal as error:
        return {"unreadable": str(error)}


def _predict(model: TrainedModel, rows: list[str]) -> dict[str, Any]:
    predictions: list[Any] = []
    unknown = Counter[str]()
    for batch in _parsed_in_parts(rows):
        try:
            encoded = model.encode(batch)
        except BadRows as error:
            done = len(predictions)
            raise BadRows(
                [Fault((done + int(row), column), why) for (row, column), why in error.faults]
            ) from None
        unknown.update(
            {c: count for c, (count, _) in model.encoder.unknown_ids(encoded.ids).items()}
        )
        predictions += model.predictions(model.scores(encoded))
    return {"predictions": predictions, "unknown_ids": +unknown}


def _parsed_in_parts(rows: list[str]) -> Iterator[list[Row]]:
    """Parse rows' JSON texts a few megabytes at a time, to bound the memory that they take."""
    first, size = 0, 0
    for index, row in enumerate(rows, 1):
        if (size := size + len(row)) > _CHARACTERS_AT_ONCE or index == len(rows):
            yield _parsed(rows[first:index])
            first, size = index, 0


def _parsed(texts: list[str]) -> list[Any]:
    return json.loads(f"[{','.join(texts)}]")


def _recommend(
    models: ModelCache,
    model: TrainedModel,
    request: dict[str, Any],
    k: int,
    column: str | None,
    exclude_seen: bool,
    candidates: list[Any] | None,
    rank_by: RankBy = None,
) -> dict[str, Any]:
    rows = _parsed(request["rows"])
    recommender = model.recommender(column := column_for(model.encoder, rows, column))
    queries, needs_items = recommender.encode(rows), recommender.lacks_items and candidates is None
    if needs_items or (exclude_seen and recommender.needs_histories(rows)):
        try:
            models.reread(model, request, column)
        except Refusal as refusal:
            option, advice = (
                ("candidates", "list them") if needs_items else ("exclude_seen", "set it to false")
            )
            raise BadOption((option,), f"{refusal} Or {advice}.") from None
        recommender = model.recommender(column)
    chosen = recommender.candidates(candidates and _parsed(candidates))
    count = max(1, len((chosen or recommender.ranker).rows))
    pairs = _MOST_PRODUCTS if recommender.ranker.is_dot_product else _MOST_PAIRS
    most = max(1, min(pairs // count, _MOST_LISTED // min(k, count)))
    if len(rows) > most:
        detail = f"With this k and {count:,} candidates, send at most {most:,} rows at a time."
        raise BadOption(("rows",), detail)
    return {
        "recommendations": json.dumps(
            recommender.lists(rows, queries, k, exclude_seen, chosen, rank_by)
        ),
        "column": column,
        "user_column": recommender.roles.user,
        "unknown_ids": recommender.unknown_ids(queries),
        "unknown_candidates": chosen.unknown if chosen else 0,
        "max_rows": most,
    }


def main() -> None:
    """Answer requests until the API closes standard input."""
    # Libraries may print, and standard output is the API's channel.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    processes.load_runtime()
    models = ModelCache(Config.load())
    for line in sys.stdin:
        reply = answer(models, json.loads(line))
        lists = reply.pop("recommendations", "")
        print(json.dumps(reply | {"characters": len(lists)}), file=channel)
        print(lists, end="", file=channel, flush=True)


if __name__ == "__main__":
    main()
