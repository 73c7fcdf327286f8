"""Writes a job's best checkpoint as a model file, for a user to download."""

from dataclasses import replace
from typing import IO

from rowwise.families.calibration import Calibration
from rowwise.inference import model_file
from rowwise_tasks.data import cataloguing
from rowwise_tasks.errors import Conflict
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.jobs.trained import (
    architecture_of,
    best,
    blend_of,
    catalog_of,
    encoder_of,
    of_job,
    reread_catalog,
)
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.blobs import DamagedBlob
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest


def write_model_file(
    service: Service, job_id: str, file: IO[bytes], histories: bool = False
) -> None:
    """Write a job's best model to a seekable file. `histories` adds users' training items."""
    database = service.database
    stored = best(database, of_job(job_id))
    spec, manifest = JobSpec.model_validate(stored["spec"]), Manifest.load(stored["manifest"])
    origin = {"job": job_id, "name": spec.name, "iterations": manifest.state.iterations}
    try:
        encoder, catalog = encoder_of(database, manifest), catalog_of(database, manifest, histories)
        if histories and not catalog.histories:
            columns = cataloguing.likely_columns(encoder)
            catalog = reread_catalog(database, service.config, spec, manifest, encoder, columns)
        architecture, read = architecture_of(spec, encoder), VariableReader(database, manifest)
        calibration = manifest.state.calibration or Calibration()
        fitted = replace(catalog, inherited=None), calibration, blend_of(database, manifest)
        model_file.write(file, spec.model.type, architecture, encoder, read, origin, *fitted)
    except DamagedBlob as error:
        if best(database, of_job(job_id)) == stored:
            raise Conflict(f"The best checkpoint cannot be read. {error}") from None
        # A running job has dropped that checkpoint for a better one meanwhile.
        file.seek(0)
        file.truncate()
        write_model_file(service, job_id, file, histories)
