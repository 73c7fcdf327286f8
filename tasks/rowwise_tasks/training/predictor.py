"""The process that predicts for the API: one JSON request a line in, one answer a line out."""

import json
import os
import sys
from functools import lru_cache
from typing import Any

from rowwise.models.encoder import BadRows, Encoder
from rowwise.models.trained import TrainedModel
from rowwise.models.vocabulary import UNKNOWN_ROW
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.packs import PackReader

_WARM_MODELS = 4


@lru_cache(_WARM_MODELS)
def load(database: Database, spec_json: str, manifest_json: str) -> TrainedModel:
    spec = JobSpec.model_validate_json(spec_json)
    manifest = Manifest.load(json.loads(manifest_json))
    encoder = Encoder.from_arrays(PackReader(database, manifest.encoder))
    architecture = encoder.architecture(spec.model.family(), spec.data.task, spec.embedding.widths)
    read = VariableReader(database, manifest)
    return TrainedModel(architecture, encoder, {p: read(p) for p in sorted(architecture.shapes())})


def answer(database: Database, request: dict[str, Any]) -> dict[str, Any]:
    try:
        model = load(database, json.dumps(request["spec"]), json.dumps(request["manifest"]))
        ids, numeric = model.encoder.encode(request["rows"])
        counts = zip(model.encoder.features, (ids == UNKNOWN_ROW).sum(axis=0).tolist(), strict=True)
        unknown = {column: count for column, count in counts if count}
        return {"predictions": model.predict(ids, numeric), "unknown_ids": unknown}
    except BadRows as error:
        return {"faults": error.faults}
    except Refusal as error:
        return {"unreadable": str(error)}


def main() -> None:
    # Libraries may print, and standard output is the API's channel.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    database = Database(Config.load().database)
    for line in sys.stdin:
        print(json.dumps(answer(database, json.loads(line))), file=channel, flush=True)


if __name__ == "__main__":
    main()
