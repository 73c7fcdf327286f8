"""The warnings that a job gets at its end, if its best model looks worse than it should."""

from collections.abc import Iterator, Mapping

from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import RunState

_WORSE_ENOUGH = 1.05


def verdicts(spec: JobSpec, state: RunState, baseline: Mapping[str, float]) -> Iterator[str]:
    """Yield a warning if the best model does not beat its baseline, or has become overconfident."""
    best, task = state.best_metrics, spec.task
    for metric in task.baseline_metrics if best else ():
        if metric.signed(best) <= metric.signed(baseline):
            yield (
                f"The best {metric.name}, {best[metric.name]:.4g}, is no better than the "
                f"{baseline[metric.name]:.4g} of {task.baseline}. Try a lower learning_rate, a "
                "higher embedding_l2, or other columns."
            )
    if state.lowest_log_loss and not spec.training.monitor:
        lowest, step = state.lowest_log_loss
        if best["log_loss"] > _WORSE_ENOUGH * lowest:
            yield (
                f"The model is the checkpoint with the best auc, at step {state.best_iterations}. "
                f"Its log_loss is {best['log_loss']:.4g}, against {lowest:.4g} at step {step}, so "
                "its probabilities are less trustworthy than they were. If you use them, train "
                "with training.monitor set to 'log_loss', or with training.calibration."
            )
