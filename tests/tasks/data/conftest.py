import json_merge_patch
import pytest

from rowwise_tasks.data import encoding, fit_encoder, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.job import JobSpec


@pytest.fixture
def encode(service):
    """Prepares a spec's data as a trainer does. Gives the encoder and the three example files."""

    def run(document, *patches):
        spec = with_defaults(JobSpec.model_validate(json_merge_patch.merge(document, *patches, {})))
        cache = Cache(service.config.folder)
        rows = splits.load(service.sources, cache, spec, {})
        encoder = fit_encoder.fit(spec, rows)
        return encoder, *encoding.encode(cache, spec, rows, encoder)

    return run
