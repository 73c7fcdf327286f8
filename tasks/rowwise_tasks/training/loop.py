"""The training loop: step, evaluate, checkpoint, and know when to stop."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from rowwise.models.encoder import Array
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs, packs
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.training.evaluation import evaluate, merit
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.start import Start, environment
from rowwise_tasks.training.variables import Part

_LOSS_EVERY_STEPS = 100


class Run:
    def __init__(self, start: Start, journal: Journal) -> None:
        self._start, self._journal, self._state = start, journal, start.state
        self._training = start.spec.training
        self._total = self._training.total_steps(start.state.steps_per_epoch)
        self._eval_every = self._training.eval_every_steps or start.state.steps_per_epoch
        self._saved = start.checkpoint
        self._saved_at = time.monotonic()

    def run(self, must_leave: Callable[[], bool]) -> None:
        """Train until the job ends or is cancelled, or its worker must leave."""
        state, journal = self._state, self._journal
        while not self._is_over and not journal.cancelled and not must_leave():
            self._step()
            on_schedule = state.iterations % self._eval_every == 0
            if on_schedule or state.iterations % _LOSS_EVERY_STEPS == 0:
                self._record_loss()
                state.loss_sum, state.loss_steps = 0.0, 0
            if on_schedule and self._evaluate():
                self._count_patience()
            if state.best_iterations == state.iterations or self._checkpoint_is_due:
                self._checkpoint()
            if journal.report_is_due:
                self._report()
        if self._is_over and state.metrics_iterations != state.iterations:
            # Off the schedule, these spend no patience and reset no sum: a restore may train on.
            self._record_loss()
            self._evaluate()
        self._checkpoint()
        with journal.held() as (session, job):
            if self._out_of_patience:
                evaluations = state.evaluations_without_gain
                jobs.succeed(session, job, f"Stopped early: no gain in {evaluations} evaluations.")
            elif self._is_over:
                jobs.succeed(session, job, f"Trained for {state.iterations} steps.")
            else:
                jobs.release(session, job, "The worker is shutting down.")

    @property
    def _out_of_patience(self) -> bool:
        patience = self._training.early_stopping_patience
        return patience is not None and self._state.evaluations_without_gain >= patience

    @property
    def _is_over(self) -> bool:
        return self._state.iterations >= self._total or self._out_of_patience

    @property
    def _checkpoint_is_due(self) -> bool:
        steps = self._training.checkpoint_every_steps
        seconds = self._training.checkpoint_every_seconds
        by_steps = steps is not None and self._state.iterations % steps == 0
        return by_steps or 0 < (seconds or 0) <= time.monotonic() - self._saved_at

    def _step(self) -> None:
        start, state = self._start, self._state
        batch_size = min(start.order.batch_size, len(start.train))
        loss = start.learner.train(
            start.train.take(start.order.batch(state.iterations), batch_size)
        )
        state.iterations += 1
        if not math.isfinite(loss):
            raise self._diverged("The loss", loss)
        state.loss_sum += loss
        state.loss_steps += 1

    def _record_loss(self) -> None:
        state = self._state
        if state.loss_steps:
            self._journal.record(state.iterations, {"loss": state.loss_sum / state.loss_steps})

    def _evaluate(self) -> bool:
        """False if the job has no validation rows."""
        start, state = self._start, self._state
        if not len(start.validation):
            return False
        task, label = start.spec.data.task, start.encoder.label
        metrics = evaluate(start.learner.score, start.validation, task, label)
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise self._diverged(f"The validation {name}", value)
        self._journal.record(state.iterations, metrics)
        state.metrics, state.metrics_iterations = metrics, state.iterations
        if not state.best_metrics or merit(metrics) > merit(state.best_metrics):
            state.best_metrics, state.best_iterations = metrics, state.iterations
        return True

    def _count_patience(self) -> None:
        state, score = self._state, merit(self._state.metrics)
        if state.score_to_beat is None or score > state.score_to_beat:
            state.score_to_beat, state.evaluations_without_gain = score, 0
        else:
            state.evaluations_without_gain += 1

    def _report(self) -> None:
        self._state.optimizer_iterations = self._start.learner.variables.iterations()
        self._journal.report(self._state)

    def _checkpoint(self) -> None:
        variables, journal = self._start.learner.variables, self._journal
        self._state.optimizer_iterations = variables.iterations()
        if self._saved and self._saved.state == self._state:
            return
        if self._saved:
            encoder = self._saved.encoder
        else:
            arrays = self._start.encoder.to_arrays()
            encoder = journal.write_pack({name: packs.whole(a) for name, a in arrays.items()})
        pack = journal.write_pack(
            {
                name: packs.Pieces(part.variable.dtype, part.shape, self._finite(name, part))
                for name, part in (variables.weights | variables.slots).items()
            }
        )
        manifest = Manifest(
            state=self._state.model_copy(deep=True),
            variables=pack,
            encoder=encoder,
            made_with=environment(),
        )
        journal.commit(manifest, self._training.keep_checkpoints)
        self._saved, self._saved_at = manifest, time.monotonic()

    def _finite(self, name: str, part: Part) -> Iterator[Array]:
        """A step's loss comes before its update, so a finite loss does not vouch for these."""
        for piece in part.slices():
            if not np.isfinite(piece).all():
                raise self._diverged(name, float(np.ravel(piece)[np.argmin(np.isfinite(piece))]))
            yield piece

    def _diverged(self, what: str, value: float) -> Refusal:
        self._report()
        became = "NaN" if math.isnan(value) else "infinite (on its way to NaN)"
        if self._saved:
            way_on = (
                f"Restore the checkpoint of step {self._saved.state.iterations}, or an earlier one,"
            )
        else:
            way_on = "There is no checkpoint yet. Submit the job again"
        return Refusal(
            f"{what} became {became} at step {self._state.iterations}. {way_on} with a lower "
            "learning_rate or with gradient clipping."
        )
