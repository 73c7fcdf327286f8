"""Describes a job's tables, features and optimizers as a `TPUEmbeddingConfiguration`."""

from dataclasses import replace

from rowwise.encoding.bags import inputs_of
from rowwise.families.architecture import Architecture, TableShape, TableVariable
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.parameters import PARAMETERS
from rowwise.tpu.protos import Fields, rule_fields
from rowwise_tasks.errors import Invalid
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.jobs.trained import family_of
from rowwise_tasks.spec.job import JobSpec, Tpu
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.validation.survey import survey_of


def fields_of(service: Service, job_id: str) -> tuple[Fields, bool]:
    """Return a job's configuration, and whether its vocabulary sizes are estimates.

    They are estimates until the job has a checkpoint.
    """
    with service.database.read() as session:
        job = jobs.get(session, job_id)
        spec = JobSpec.model_validate(job.spec)
        saved = [
            Manifest.load(each.manifest) for each in checkpoints.newest_first(session, job)[:1]
        ]
    embedding, tpu = spec.embedding, spec.embedding.tpu or Tpu()
    if saved:
        rows = saved[0].table_rows(embedding.widths)
    else:
        rows = survey_of(service.sources, spec, []).table_rows
    hosts = tpu.num_hosts or 1
    cores = tpu.num_tensor_cores or hosts
    # A TPU wants at least one row on each host.
    tables = {
        name: TableShape(max(rows[name], hosts), width) for name, width in embedding.widths.items()
    }
    inputs = inputs_of(spec.table_of, spec.multi)
    architecture = Architecture(family_of(spec), spec.task, tables, inputs, 0)
    layout = layout_of(spec, [table.path for table in architecture.table_variables()])
    owners = {
        name: spec.optimizers[name] for name in spec.optimizers if name in layout.owners.values()
    }
    if faults := [
        _no_proto(name, entry.type)
        for name, entry in owners.items()
        if entry.type not in PARAMETERS
    ]:
        raise Invalid(faults)
    layout = replace(layout, rates={name: x.schedule for name, x in owners.items() if x.schedule})
    fields = configuration_fields(architecture, layout, spec.training.batch_size // cores) | {
        "num_hosts": hosts,
        "num_tensor_cores": cores,
        "pipeline_execution_with_tensor_core": bool(tpu.pipeline_execution_with_tensor_core),
    }
    has_vocabulary = any(table.ids == "vocabulary" for table in embedding.all_tables.values())
    return fields, has_vocabulary and not saved


def _no_proto(name: str, kind: str) -> Fault:
    return Fault(
        ("optimizer", name, "type"),
        f"A TPU's embedding configuration has a message for each sparse_* type, and none for "
        f"{kind!r}. That runs on a TPU with the placement 'default_device', which needs none.",
    )


def configuration_fields(
    architecture: Architecture, layout: OptimizerLayout, batch_per_core: int
) -> Fields:
    """Return the tables and features of a `TPUEmbeddingConfiguration`.

    Each table's optimizer in the layout must be a `Parameters`.
    """
    tables = architecture.table_variables()
    scheduled = sorted({layout.owners[table.path] for table in tables} & layout.rates.keys())
    tags = {owner: tag for tag, owner in enumerate(scheduled)}

    def rule_of(table: TableVariable) -> Fields:
        owner = layout.owners[table.path]
        return rule_fields(layout.optimizers[owner], tags.get(owner))

    return {
        "mode": "TRAINING",
        "table_descriptor": [
            {
                "name": _named(table.table, table),
                "vocabulary_size": table.shape[0],
                "dimension": table.shape[1],
                "optimization_parameters": rule_of(table),
            }
            for table in tables
        ],
        "feature_descriptor": [
            {"name": _named(feature, table), "table_id": index, "input_shape": [batch_per_core]}
            for index, table in enumerate(tables)
            for feature, name in architecture.features.items()
            if name == table.table
        ],
    }


def _named(name: str, table: TableVariable) -> str:
    name = name.replace("\0", "/")  # It marks a place in a sequence.
    return name if table.part == "embeddings" else f"{name}/{table.part}"
