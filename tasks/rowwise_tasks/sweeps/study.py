"""Asks Optuna for the next point to try, and whether a trial is behind.

Each call rebuilds its study from what the database has, so there is no other state to lose.
"""

from collections.abc import Sequence

import optuna
from optuna import distributions
from optuna.trial import TrialState, create_trial

from rowwise.families.monitor import Metric
from rowwise_tasks.store.schema import Trial
from rowwise_tasks.sweeps.space import Dimension, Point, Space

_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 4
_EVALUATIONS_BEFORE_PRUNING = 3
_DRAWS = 20
# A sampler ranks pruned trials last. It would overlook failed ones, and try their like again.
_STATES = {"running": TrialState.RUNNING, "succeeded": TrialState.COMPLETE}

optuna.logging.set_verbosity(optuna.logging.WARNING)


def next_point(space: Space, seed: int, trials: Sequence[Trial], monitor: Metric | None) -> Point:
    """Choose the next point with the TPE sampler, and redraw a few times if it was tried."""
    known, tried = {p: _distribution(each) for p, each in space.items()}, [t.point for t in trials]
    own_seed = (seed * 1009 + len(trials)) % 2**32
    sampler = optuna.samplers.TPESampler(
        seed=own_seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True, multivariate=True
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(
        create_trial(
            state=_STATES.get(trial.state, TrialState.PRUNED),
            value=monitor.signed(trial.metrics) if monitor and trial.state == "succeeded" else None,
            params=trial.point,
            distributions=known,
        )
        for trial in trials
    )
    for _ in range(_DRAWS):
        if (point := study.ask(known).params) not in tried:
            break
        study.sampler = optuna.samplers.RandomSampler(own_seed := (own_seed + 7919) % 2**32)
    return point


def is_behind(curve: Sequence[float], finished: Sequence[Sequence[float]]) -> bool:
    """Return whether a trial's best score so far is below the finished trials' median here.

    Each curve has one score for each evaluation, signed so that higher is better.
    """
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        create_trial(value=max(each), intermediate_values=dict(enumerate(each, 1)))
        for each in finished
    )
    trial = create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(curve, 1)))
    pruner = optuna.pruners.MedianPruner(
        _TRIALS_BEFORE_PRUNING, _EVALUATIONS_BEFORE_PRUNING, n_min_trials=_TRIALS_BEFORE_PRUNING
    )
    return pruner.prune(study, trial)


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if dimension.choices:
        return distributions.CategoricalDistribution(dimension.edges)
    (low, high), log = dimension.edges, bool(dimension.log)
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log)
    return distributions.FloatDistribution(low, high, log)
