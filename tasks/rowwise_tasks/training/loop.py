"""The training loop: step, evaluate, checkpoint, and know when to stop."""

import math
from collections.abc import Callable

from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.training.evaluation import against_baseline, evaluate, merit
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.saver import NotFinite, Saver
from rowwise_tasks.training.start import Start

_LOSS_EVERY_STEPS = 100


class Run:
    def __init__(self, start: Start, journal: Journal) -> None:
        self._start, self._journal, self._state = start, journal, start.state
        self._training = start.spec.training
        self._total = self._training.total_steps(start.state.steps_per_epoch)
        self._eval_every = self._training.eval_every_steps or start.state.steps_per_epoch
        self._batches = start.examples.train.shuffled(start.order, start.state.iterations)
        self._saver = Saver(start, journal)

    def run(self, must_leave: Callable[[], bool]) -> None:
        """Train until the job ends or is cancelled, or its worker must leave."""
        try:
            self._train(must_leave)
        except NotFinite as cause:
            raise self._diverged(cause) from None
        finally:
            self._saver.close()
            self._journal.close()
        test_metrics = self._test() if self._is_over else {}
        with self._journal.held() as (session, job):
            job.test_metrics = test_metrics
            if self._is_over and (
                warning := against_baseline(job.best_metrics, job.baseline_metrics)
            ):
                jobs.note(session, job, "warning", warning)
            if self._out_of_patience:
                evaluations = self._state.evaluations_without_gain
                jobs.succeed(session, job, f"Stopped early: no gain in {evaluations} evaluations.")
            elif self._is_over:
                jobs.succeed(session, job, f"Trained for {self._state.iterations} steps.")
            else:
                jobs.release(session, job, "The worker is shutting down.")

    def _train(self, must_leave: Callable[[], bool]) -> None:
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
                self._saver.begin(self._counted())
            if journal.report_is_due:
                self._saver.check()
                journal.report(self._counted())
        if self._is_over and state.metrics_iterations != state.iterations:
            self._saver.wait()  # Or a checkpoint without these figures might commit them.
            # Off the schedule, these spend no patience and reset no sum: a restore may train on.
            self._record_loss()
            self._evaluate()
        self._saver.begin(self._counted())
        self._saver.wait()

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
        return by_steps or 0 < (seconds or 0) <= self._saver.seconds_unsaved

    def _step(self) -> None:
        state = self._state
        loss = self._start.learner.train(next(self._batches))
        state.iterations += 1
        self._require_finite("The loss", loss)
        state.loss_sum += loss
        state.loss_steps += 1

    def _record_loss(self) -> None:
        state = self._state
        if state.loss_steps:
            self._journal.record(state.iterations, {"loss": state.loss_sum / state.loss_steps})

    def _evaluate(self) -> bool:
        """False if the job has no validation rows."""
        start, state = self._start, self._state
        if not len(start.examples.validation):
            return False
        task, label = start.spec.data.task, start.encoder.label
        metrics = evaluate(start.learner.score, start.examples.validation, task, label)
        for name, value in metrics.items():
            self._require_finite(f"The validation {name}", value)
        self._journal.record(state.iterations, metrics)
        state.metrics, state.metrics_iterations = metrics, state.iterations
        if not state.best_metrics or merit(metrics) > merit(state.best_metrics):
            state.best_metrics, state.best_iterations = metrics, state.iterations
        return True

    def _test(self) -> dict[str, float]:
        """With the best checkpoint's weights, which overwrite those of the last step."""
        start = self._start
        if not len(start.examples.test):
            return {}
        if self._state.best_iterations not in (None, self._state.iterations):
            with self._journal.held() as (session, job):
                best = Manifest.load(checkpoints.best(session, job).manifest)
            start.learner.variables.load_weights(VariableReader(self._journal.database, best))
        task, label = start.spec.data.task, start.encoder.label
        metrics = evaluate(start.learner.score, start.examples.test, task, label)
        if not all(map(math.isfinite, metrics.values())):
            raise Refusal("The scores of data.test are not finite. Check it for far outliers.")
        return metrics

    def _count_patience(self) -> None:
        state, score = self._state, merit(self._state.metrics)
        if state.score_to_beat is None or score > state.score_to_beat:
            state.score_to_beat, state.evaluations_without_gain = score, 0
        else:
            state.evaluations_without_gain += 1

    def _counted(self) -> RunState:
        self._state.optimizer_iterations = self._start.learner.variables.iterations()
        return self._state

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            self._saver.wait()  # It may find an earlier cause, or give a checkpoint to go back to.
            raise NotFinite(what, value, self._state.iterations)

    def _diverged(self, cause: NotFinite) -> Refusal:
        self._journal.report(self._counted())
        if saved := self._saver.saved:
            way_on = f"Restore the checkpoint of step {saved.state.iterations}, or an earlier one,"
        else:
            way_on = "There is no checkpoint yet. Submit the job again"
        return Refusal(f"{cause} {way_on} with a lower learning_rate or with gradient clipping.")
