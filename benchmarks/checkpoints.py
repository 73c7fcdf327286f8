"""What checkpoints cost a run of the reference workload on SQLite: bytes, waits, and restoring."""

import itertools
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import click_log
from benchmarks.report import Figure, Findings
from benchmarks.workload import Workload
from rowwise_tasks.config import Config
from rowwise_tasks.data.progress import no_progress
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.jobs.submission import submit
from rowwise_tasks.spec.job import Training
from rowwise_tasks.store import datasets, jobs
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.training.checkpointing.saver import LARGEST_DELTA, Saver
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.setup.starting import started


class _Run:
    """A job's own learner and saver, stepped by hand."""

    def __init__(self, folder: Path, workload: Workload, resources: ExitStack) -> None:
        service = Service.open(Config(home=folder, database_url=None, broker_url=None))
        click_log.write(workload, 0, folder / "clicks.csv")
        with (folder / "clicks.csv").open("rb") as file:
            dataset = datasets.save(service.database, "clicks.csv", file)
        job = submit(service, click_log.spec(workload, dataset.id))
        with service.database.write() as session:
            lease = jobs.claim(session, job.id, seconds=3600, threads=1)
        self.database, journal = service.database, Journal(service.database, lease)
        self.start = resources.enter_context(started(journal, service.config, no_progress))
        self.saver = Saver(self.start, journal)
        self._batches = itertools.cycle(list(itertools.islice(workload.batches(), 600)))

    def step(self) -> float:
        begun = time.perf_counter()
        self.start.learner.train(next(self._batches))
        self.start.state.iterations += 1
        return time.perf_counter() - begun

    def begin(self) -> None:
        self.start.state.optimizer_iterations = self.start.learner.variables.optimizers.iterations()
        self.saver.begin(self.start.state)

    def save(self) -> Manifest:
        self.begin()
        self.saver.wait()
        return self.saver.saved

    def seconds_to_save(self, is_full: bool) -> float:
        if is_full:
            self.touch_all()
        begun = time.perf_counter()
        assert (self.save().delta is None) == is_full
        return time.perf_counter() - begun

    def save_while_training(self) -> tuple[float, float]:
        """The seconds that training lost in all, and its longest wait."""
        usual = statistics.fmean(self.step() for _ in range(40))
        begun = time.perf_counter()
        self.begin()
        waits = [time.perf_counter() - begun]
        while self.saver.is_writing:
            waits.append(self.step() - usual)
        return sum(waits), max(waits)

    def restore(self, saved: Manifest) -> float:
        begun, state = time.perf_counter(), saved.state
        read = VariableReader(self.database, saved)
        self.start.learner.variables.load(read, state.iterations, state.optimizer_iterations)
        return time.perf_counter() - begun

    def touched(self) -> float:
        return self.start.learner.changed_rows()[0].mean()

    def touch_all(self) -> None:
        """As five minutes of steps would, near enough."""
        self.start.learner.changed_rows()[0][:] = True


def large(rounds: int) -> Findings:
    """Measures the same with 1,000,000 rows in each table, where a full copy takes 6.7 GB."""
    with TemporaryDirectory() as folder, ExitStack() as resources:
        run = _Run(Path(folder), Workload(rows=1_000_000), resources)
        run.step()
        full_seconds = run.seconds_to_save(is_full=True)
        run.step()
        touched, delta_seconds = run.touched(), run.seconds_to_save(is_full=False)
        run.touch_all()
        lost, longest_wait = run.save_while_training()
    share = 100 * lost / Training().checkpoint_every_seconds
    figures = [
        Figure("Training lost to a full copy", lost, " s"),
        Figure("That, of the default interval", share, "%", at_most=5),
        Figure("Its longest wait meanwhile", longest_wait, " s", at_most=5),
        Figure("Writing a full copy, with no training", full_seconds, " s"),
        Figure(f"Writing a delta of {touched:.2%} of the rows", delta_seconds, " s"),
    ]
    return Findings(figures=figures)


def measure(rounds: int) -> Findings:
    with TemporaryDirectory() as folder, ExitStack() as resources:
        run = _Run(Path(folder), Workload(), resources)
        run.step()
        full = run.save()
        run.step()
        touched, delta = run.touched(), run.save()
        share = 100 * delta.stored_bytes / full.stored_bytes
        lost_to_delta, longest_wait = run.save_while_training()
        while run.touched() < 0.95 * LARGEST_DELTA:
            run.step()
        largest = run.save()
        assert largest.delta
        restores = [run.restore(largest) / run.restore(full) for _ in range(max(2, rounds // 2))]
        # From the fourth on, each also deletes the one that retention drops.
        fulls = [run.touch_all() or run.save_while_training() for _ in range(5)]
        lost_to_full = max(lost for lost, _ in fulls)
        interval = Training().checkpoint_every_seconds
    figures = [
        Figure("A full copy", full.stored_bytes / 1e6, " MB"),
        Figure(f"A delta of {touched:.1%} of the rows, against that", share, "%", at_most=5),
        Figure("Training lost to a delta", lost_to_delta, " s"),
        Figure("Its longest wait meanwhile", longest_wait, " s"),
        Figure("Training lost to a full copy, at worst", lost_to_full, " s"),
        Figure("That, of the default interval", 100 * lost_to_full / interval, "%", at_most=5),
        Figure(
            "Restoring the largest delta, against a full copy",
            statistics.median(restores),
            at_most=2,
        ),
    ]
    return Findings(figures=figures)
