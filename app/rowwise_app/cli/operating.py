"""The commands that run and check the service."""

import json
import logging
import signal
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from rowwise_app.cli import connecting
from rowwise_app.client.progress import say

DeviceOption = Annotated[
    str | None, typer.Option(help="The one device to use, such as 1. By default, all.")
]


class Accelerator(StrEnum):
    """The choices of `--accelerator`."""

    cpu = "cpu"
    gpu = "gpu"
    tpu = "tpu"


class Role(StrEnum):
    """The roles of a process in a parameter-server cluster."""

    ps = "ps"
    worker = "worker"


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")
    ] = 8000,
    workers: Annotated[
        int, typer.Option(min=0, help="How many cpu workers to start. 0 runs the API alone.")
    ] = 1,
) -> None:
    """Run the API, the dashboard and local workers."""
    from rowwise_app import server

    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("rowwise_app").setLevel(logging.INFO)
    # Uvicorn raises the signal again once it has stopped, and the workers must still be waited for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        server.serve(connecting.settings(), host, port, workers)


def worker(
    accelerator: Annotated[Accelerator, typer.Option(help="The queue to serve.")] = Accelerator.cpu,
    device: DeviceOption = None,
) -> None:
    """Run one worker, which trains one job at a time."""
    from rowwise_tasks.jobs.service import Service
    from rowwise_tasks.worker.hardware import Hardware
    from rowwise_tasks.worker.main import work

    hardware = Hardware.parse(accelerator.value, device)
    work(Service.open(connecting.settings()), hardware, "INFO")


def node(
    role: Annotated[Role, typer.Argument(help="A parameter server, or a worker that computes.")],
    index: Annotated[
        int, typer.Argument(min=0, help="Its position in the cluster's list for that role.")
    ],
    accelerator: Annotated[
        Accelerator, typer.Option(help="The kind of device that a worker computes on.")
    ] = Accelerator.cpu,
    device: DeviceOption = None,
) -> None:
    """Run one process of the cluster in ROWWISE_CLUSTER. Use a private network."""
    from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.nodes import run_node
    from rowwise_tasks.worker.hardware import Hardware

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_node(
            connecting.settings(), role.value, index, Hardware.parse(accelerator.value, device), say
        )


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the installation, database and broker, and test the optimizers on each device."""
    from rowwise_tasks.worker.doctor import examine

    findings = []
    for finding in examine(connecting.settings(warns=False)):
        findings.append(finding._asdict())
        if not as_json:
            typer.echo(f"{finding.status:<7} {finding.subject}: {finding.detail}")
    if as_json:
        typer.echo(json.dumps(findings, indent=2))
    raise typer.Exit(int(any(each["status"] == "failed" for each in findings)))


def migrate() -> None:
    """Create or upgrade the database's schema, as serve and worker do when they start."""
    from rowwise_tasks.jobs.service import Service

    typer.echo(f"{Service.open(connecting.settings()).database.name} is up to date.")


COMMANDS = serve, worker, node, doctor, migrate
