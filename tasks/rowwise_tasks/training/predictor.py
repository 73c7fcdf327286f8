"""The process that predicts for the API: one JSON request a line in, one answer a line out."""

import json
import os
import sys
from typing import Any

from rowwise.models.encoded_rows import EncodedRows
from rowwise.models.encoder import BadRows
from rowwise.models.frames import Row
from rowwise.models.recommending import BadOption, column_for
from rowwise.models.trained import TrainedModel
from rowwise.tpu.protos import configuration_text
from rowwise_tasks import processes, trained
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.manifest import Manifest

_WARM_MODELS = 4
# For one request, as all others wait for it.
_MOST_PRODUCTS = 1_000_000_000
_MOST_PAIRS = 10_000_000
_MOST_LISTED = 1_000_000


class WarmModels:
    """The last few that were used, as long as they take at most half of the memory limit."""

    def __init__(self, config: Config) -> None:
        self._database, self._room = Database(config.database), config.memory_limit // 2
        self._config = config
        self._models: dict[str, TrainedModel] = {}

    def get(self, spec: dict[str, Any], manifest: dict[str, Any]) -> TrainedModel:
        key = json.dumps([spec, manifest])
        if (model := self._models.pop(key, None)) is None:
            stored = Manifest.load(manifest)
            self._make_room(stored.variables.size)
            model = trained.load(self._database, JobSpec.model_validate(spec), stored)
        self._models[key] = model
        return model

    def reread(self, model: TrainedModel, stored: dict[str, Any], column: str) -> None:
        spec, manifest = JobSpec.model_validate(stored["spec"]), Manifest.load(stored["manifest"])
        model.add_to_catalog(
            trained.reread_catalog(
                self._database, self._config, spec, manifest, model.encoder, [column]
            )
        )

    def _make_room(self, size: int) -> None:
        def used() -> int:
            return sum(x.nbytes for model in self._models.values() for x in model.weights.values())

        while self._models and (len(self._models) >= _WARM_MODELS or used() + size > self._room):
            del self._models[next(iter(self._models))]


def answer(models: WarmModels, request: dict[str, Any]) -> dict[str, Any]:
    if "configuration" in request:
        return {"text": configuration_text(request["configuration"])}
    try:
        model = models.get(request["spec"], request["manifest"])
        if "recommend" in request:
            return _recommend(models, model, request, **request["recommend"])
        return _predict(model, request["rows"]) if "rows" in request else {}
    except BadRows as error:
        return {"faults": [(("rows", row, column), why) for row, column, why in error.faults]}
    except BadOption as error:
        return {"faults": [(error.path, error.detail)]}
    except Refusal as error:
        return {"unreadable": str(error)}


def _predict(model: TrainedModel, rows: list[Row]) -> dict[str, Any]:
    encoded = EncodedRows(*model.encoder.encode(rows))
    counts = model.encoder.unknown_ids(encoded.ids).items()
    unknown = {column: count for column, (count, _) in counts if count}
    return {"predictions": model.predictions(model.scores(encoded)), "unknown_ids": unknown}


def _recommend(
    models: WarmModels,
    model: TrainedModel,
    request: dict[str, Any],
    k: int,
    column: str | None,
    exclude_seen: bool,
    candidates: list[Any] | None,
) -> dict[str, Any]:
    rows = request["rows"]
    recommender = model.recommender(column := column_for(model.encoder, rows, column))
    queries, needs_items = recommender.encode(rows), recommender.lacks_items and candidates is None
    if needs_items or (exclude_seen and recommender.lacks_histories):
        try:
            models.reread(model, request, column)
        except Refusal as refusal:
            option, mend = (
                ("candidates", "list them") if needs_items else ("exclude_seen", "set it to false")
            )
            raise BadOption((option,), f"{refusal} Or {mend}.") from None
        recommender = model.recommender(column)
    chosen = recommender.candidates(candidates)
    count = max(1, len((chosen or recommender.ranker).rows))
    pairs = _MOST_PRODUCTS if recommender.ranker.is_dot_product else _MOST_PAIRS
    most = max(1, min(pairs // count, _MOST_LISTED // min(k, count)))
    if len(rows) > most:
        detail = f"With this k and {count:,} candidates, send at most {most:,} rows at a time."
        raise BadOption(("rows",), detail)
    return {
        "recommendations": recommender.lists(rows, queries, k, exclude_seen, chosen),
        "column": column,
        "user_column": recommender.roles.user,
        "unknown_ids": recommender.unknown_ids(queries),
        "unknown_candidates": chosen.unknown if chosen else 0,
        "max_rows": most,
    }


def main() -> None:
    # Libraries may print, and standard output is the API's channel.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    processes.load_runtime()
    models = WarmModels(Config.load())
    for line in sys.stdin:
        print(json.dumps(answer(models, json.loads(line))), file=channel, flush=True)


if __name__ == "__main__":
    main()
