"""The training loop: step, evaluate, checkpoint, and know when to stop."""

import math
from collections.abc import Callable
from contextlib import suppress

from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.store.report import Report
from rowwise_tasks.sweeps import pruning
from rowwise_tasks.training.checkpointing.saver import NotFinite, Saver
from rowwise_tasks.training.evaluation.held_out import Evaluation
from rowwise_tasks.training.evaluation.verdicts import verdicts
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.start import Start
from rowwise_tasks.training.step.learner import Outcome

_LOSS_EVERY_STEPS = 100


class Run:
    """One attempt's training, from its `Start` to the job's final state."""

    def __init__(self, start: Start, journal: Journal) -> None:
        self._start, self._journal, self._state = start, journal, start.state
        self._training = start.spec.training
        self._learner, self._has_validation = start.learner, len(start.validation) > 0
        self._batches = start.batches(start.state.batches)
        self._saver, self._monitor = Saver(start, journal), start.spec.monitor
        self._best_report: Report | None = None

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Train until the job ends or is cancelled, or its worker must leave."""
        try:
            self._train(should_stop)
        except NotFinite as cause:
            raise self._diverged(cause) from None
        finally:
            with suppress(Exception):  # The error that ended the loop is the one to report.
                self._learner.drain()
            self._saver.close()
            self._journal.close()
        test = self._test() if self._is_over() else None
        report = test.report().model_dump() if test else None
        with self._journal.held() as (session, job):
            job.test_metrics, job.test_report = test.metrics if test else {}, report
            job.total_iterations = self._start.total_steps
            if self._is_over():
                for warning in verdicts(self._start.spec, self._state, job.baseline_metrics):
                    jobs.add_event(session, job, "warning", warning)
            if self._out_of_patience:
                evaluations = self._state.evaluations_without_gain
                jobs.succeed(session, job, f"Stopped early: no gain in {evaluations} evaluations.")
            elif self._is_over():
                dropped = self._state.stale_count
                besides = f", and dropped {dropped} stale gradients" if dropped else ""
                jobs.succeed(session, job, f"Trained for {self._state.iterations} steps{besides}.")
            else:
                jobs.release(session, job, "The worker is shutting down.")

    def _train(self, should_stop: Callable[[], bool]) -> None:
        state, journal, learner = self._state, self._journal, self._learner
        self._synced_state()
        if self._start.spec.warm_start and not self._saver.saved:
            self._saver.begin(state)  # The parent's model, in the grown tables.
        while not self._is_over() and not journal.cancelled and not should_stop():
            self._count_steps(learner.submit(next(self._batches)))
            ahead = learner.in_flight
            evaluates = self._has_validation and self._evaluation_is_due(ahead)
            if evaluates or self._is_over(ahead) or self._saving_is_due(ahead):
                self._evaluate_and_save()
            if journal.report_is_due:
                self._saver.check()
                journal.report(state, self._start.total_steps)
        self._count_steps(learner.drain())
        if self._is_over() and state.metrics_iterations != state.iterations:
            self._saver.wait()  # Or a checkpoint without these metrics might commit them.
            # This evaluation is off the schedule, so it must not use up patience or reset the
            # loss's sum: a restore may train further from here.
            self._record_loss()
            self._evaluate()
        self._save()
        self._saver.wait()

    def _evaluate_and_save(self) -> None:
        """Wait for the steps in flight, and then evaluate and checkpoint if those are due.

        They may no longer be due, if some of the steps were dropped as stale.
        """
        journal = self._journal
        self._count_steps(self._learner.drain())
        if self._has_validation and self._evaluation_is_due():
            self._flush_loss()
            self._evaluate()
            self._count_patience()
            if journal.sweep_id and not self._is_over():
                with journal.held() as (session, job):
                    journal.cancelled |= pruning.prune_if_behind(session, job, self._monitor)
        if self._state.best_iterations == self._state.iterations or self._saving_is_due():
            self._save()

    def _save(self) -> None:
        is_best = self._state.best_iterations == self._state.iterations
        self._saver.begin(self._synced_state(), self._best_report if is_best else None)

    @property
    def _out_of_patience(self) -> bool:
        patience = self._training.early_stopping_patience
        return patience is not None and self._state.evaluations_without_gain >= patience

    def _is_over(self, ahead: int = 0) -> bool:
        """Return whether training is finished, or will be after `ahead` more steps.

        `ahead` means the same in the methods below.
        """
        return self._state.iterations + ahead >= self._start.total_steps or self._out_of_patience

    def _evaluation_is_due(self, ahead: int = 0) -> bool:
        if steps := self._training.eval_every_steps:
            return (self._state.iterations + ahead) % steps == 0
        return (self._state.batches + ahead) % self._state.steps_per_epoch == 0

    def _saving_is_due(self, ahead: int = 0) -> bool:
        steps = self._training.checkpoint_every_steps
        seconds = self._training.checkpoint_every_seconds
        by_steps = steps is not None and (self._state.iterations + ahead) % steps == 0
        return by_steps or 0 < (seconds or 0) <= self._saver.seconds_unsaved

    def _count_steps(self, outcomes: list[Outcome]) -> None:
        """Add finished steps to the run's state, and record the mean loss when that is due."""
        state = self._state
        for loss, is_applied in outcomes:
            if not is_applied:
                state.stale_count += 1
                continue
            state.iterations += 1
            for name in state.optimizer_iterations:  # Asking the device would make it wait.
                state.optimizer_iterations[name] += 1
            self._require_finite("The loss", loss)
            state.loss_sum += loss
            state.loss_steps += 1
            # With nothing to evaluate, an epoch ends with no wait for the steps in flight.
            ends_epoch = not self._has_validation and self._evaluation_is_due()
            if ends_epoch or state.iterations % _LOSS_EVERY_STEPS == 0:
                self._flush_loss()

    def _flush_loss(self) -> None:
        self._record_loss()
        self._state.loss_sum, self._state.loss_steps = 0.0, 0

    def _record_loss(self) -> None:
        state = self._state
        if state.loss_steps:
            self._journal.record(state.iterations, {"loss": state.loss_sum / state.loss_steps})

    def _evaluate(self) -> None:
        start, state = self._start, self._state
        if not self._has_validation:
            return
        metrics, state.tree_weights, state.calibration, report = start.validation.evaluate(
            start.learner.score, start.learner.variables.read
        )
        for name, value in metrics.items():
            self._require_finite(f"The validation {name}", value)
        self._journal.record(state.iterations, metrics)
        state.metrics, state.metrics_iterations = metrics, state.iterations
        if "log_loss" in metrics:
            now = metrics["log_loss"], state.iterations
            state.lowest_log_loss = min(state.lowest_log_loss or now, now)
        signed = self._monitor.signed
        if not state.best_metrics or signed(metrics) > signed(state.best_metrics):
            state.best_metrics, state.best_iterations = metrics, state.iterations
            self._best_report = report()

    def _test(self) -> Evaluation | None:
        """Evaluate the best checkpoint on the test rows, if there are any.

        Its weights overwrite those of the last step.
        """
        start, fitted = self._start, self._state
        if not len(start.test):
            return None
        if self._state.best_iterations not in (None, self._state.iterations):
            with self._journal.held() as (session, job):
                best = Manifest.load(checkpoints.best(session, job).manifest)
            start.learner.variables.load_weights(VariableReader(self._journal.database, best))
            fitted = best.state
        test = start.test.evaluate(start.learner.score, start.learner.variables.read, fitted)
        if not all(map(math.isfinite, test.metrics.values())):
            raise Refusal("The scores of data.test are not finite. Check it for extreme values.")
        return test

    def _count_patience(self) -> None:
        state, score = self._state, self._monitor.signed(self._state.metrics)
        if state.score_to_beat is None or score > state.score_to_beat:
            state.score_to_beat, state.evaluations_without_gain = score, 0
        else:
            state.evaluations_without_gain += 1

    def _synced_state(self) -> RunState:
        """Return the state, with the optimizers' own step counts. No step may be in flight."""
        self._state.optimizer_iterations = self._learner.variables.optimizers.iterations()
        return self._state

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            self._saver.wait()  # It may find an earlier cause, or give a checkpoint to go back to.
            raise NotFinite(what, value, self._state.iterations)

    def _diverged(self, cause: NotFinite) -> Refusal:
        """Report the progress, and return the error that tells the user how to recover."""
        self._journal.report(self._state, self._start.total_steps)
        if saved := self._saver.saved:
            advice = f"Restore the checkpoint of step {saved.state.iterations}, or an earlier one,"
        else:
            advice = "There is no checkpoint yet. Submit the job again"
        return Refusal(f"{cause} {advice} with a lower learning_rate or with gradient clipping.")
