"""The spec that `rowwise init` suggests, untouched, against LightGBM on the same rows."""

from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.report import Figure, Findings
from benchmarks.tabular_sets import LABEL, SCORING, TUNING, Problem
from rowwise.families.tasks import BINARY, Scale, Scored
from rowwise_app.server import embedded
from rowwise_tasks.config import Config


def split(problem: Problem) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows, and a quarter of the rows to test on."""
    rows = problem.rows()
    return rows[len(rows) // 4 :], rows[: len(rows) // 4]


def boosted(train: pd.DataFrame, test: pd.DataFrame, problem: Problem) -> dict[str, float]:
    """Return LightGBM's test metrics: its defaults, with early stopping on a tenth of the rows."""
    rows = pd.concat([train, test])
    labels = rows.pop(LABEL).to_numpy()
    for name, column in rows.items():
        if name in problem.codes or not pd.api.types.is_numeric_dtype(column):
            rows[name] = column.astype("category")
    held, end = len(train) // 10, len(train)
    fitted = lightgbm.Dataset(rows[held:end], labels[held:end])
    model = lightgbm.train(
        {"objective": "binary", "verbose": -1, "seed": 0},
        fitted,
        num_boost_round=2000,
        valid_sets=[fitted.create_valid(rows[:held], labels[:held])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    scored = Scored(model.predict(rows[end:], raw_score=True), labels[end:], np.ones(len(test)))
    return BINARY.metrics(scored, Scale(0, 1), k=10)


def _compared(problems: dict[str, Problem]) -> Findings:
    figures, leads = [], []
    with (
        TemporaryDirectory() as home,
        embedded(Config(home=Path(home), database_url=None, broker_url=None)) as client,
    ):
        for name, problem in problems.items():
            files = Path(home, "train.csv"), Path(home, "test.csv")
            for rows, file in zip(split(problem), files, strict=True):
                rows.to_csv(file, index=False)
            train, test = map(client.upload, files)
            spec = client.suggest(train["id"], label=LABEL)["spec"]
            spec["data"]["test"] = test["id"]
            ours = client.wait(client.submit(spec)["id"], show=False)["test_metrics"]
            theirs = boosted(*split(problem), problem)
            auc, loss = (
                ours["auc"] - theirs["auc"],
                100 - 100 * ours["log_loss"] / theirs["log_loss"],
            )
            figures += [
                Figure(
                    f"{name}: AUC above LightGBM's {theirs['auc']:.4f}", auc, "", at_least=-0.005
                ),
                Figure(
                    f"{name}: log loss below its {theirs['log_loss']:.4f}", loss, "%", at_least=-2
                ),
            ]
            leads.append((auc, loss))
    auc, loss = np.mean(leads, axis=0).tolist()
    figures += [
        Figure("Mean lead in AUC", auc, "", at_least=0),
        Figure("Mean lead in log loss", loss, "%", at_least=0),
    ]
    return Findings(figures=figures)


def on_tuning_sets(rounds: int) -> Findings:
    return _compared(TUNING)


def on_scoring_sets(rounds: int) -> Findings:
    return _compared(SCORING)
