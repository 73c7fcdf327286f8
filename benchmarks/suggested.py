"""The spec that `rowwise init` suggests, untouched, against LightGBM on the same rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import lightgbm
import numpy as np
import pandas as pd

import rowwise
from benchmarks.report import Figure, Findings
from benchmarks.tabular_sets import LABEL, SCORING, TUNING, Problem
from rowwise.families.tasks import BINARY, Scale, Scored
from rowwise.inference.trained import TrainedModel
from rowwise_app.server import embedded
from rowwise_tasks.config import Config

_LEAST_AUC, _LEAST_LOSS = -0.005, -2
"""The least lead that any set may have: in AUC, and in percent of log loss."""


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


def _leads(ours: dict[str, float], theirs: dict[str, float]) -> tuple[float, float]:
    """Return how far our AUC is above theirs, and our log loss below theirs in percent."""
    return ours["auc"] - theirs["auc"], 100 - 100 * ours["log_loss"] / theirs["log_loss"]


def _slowdowns(model: TrainedModel, rows: pd.DataFrame) -> list[float]:
    """Return by what factor trees slow predicting: from raw rows, and from encoded ones."""
    raw = rows.astype(object).where(rows.notna(), None).to_dict("records")
    encoded, network = model.encode(raw), replace(model, blend=None)
    return [
        min(repeat(partial(call, model, given), number=1, repeat=3))
        / min(repeat(partial(call, network, given), number=1, repeat=3))
        for call, given in ((TrainedModel.predict, raw), (TrainedModel.scores, encoded))
    ]


def _compared(problems: dict[str, Problem]) -> Findings:
    figures, leads, slowdowns, noisy = [], [], [], 0
    with (
        TemporaryDirectory() as home,
        embedded(Config(home=Path(home), database_url=None, broker_url=None)) as client,
    ):
        for name, problem in problems.items():
            files, splits = (Path(home, "train.csv"), Path(home, "test.csv")), split(problem)
            for rows, file in zip(splits, files, strict=True):
                rows.to_csv(file, index=False)
            train, test = map(client.upload, files)
            spec = client.suggest(train["id"], label=LABEL)["spec"]
            spec["data"]["test"] = test["id"]
            job, without_trees = (
                client.wait(client.submit(each)["id"], show=False)
                for each in (spec, spec | {"trees": None})
            )
            theirs = boosted(*splits, problem)
            auc, loss = _leads(job["test_metrics"], theirs)
            alone = _leads(without_trees["test_metrics"], theirs)
            figures += [
                Figure(
                    f"{name}: AUC above LightGBM's {theirs['auc']:.4f}",
                    auc,
                    "",
                    at_least=_LEAST_AUC,
                ),
                Figure(
                    f"{name}: log loss below its {theirs['log_loss']:.4f}",
                    loss,
                    "%",
                    at_least=_LEAST_LOSS,
                ),
                Figure(f"{name}: the lead in AUC without trees", alone[0], ""),
                Figure(f"{name}: the lead in log loss without trees", alone[1], "%"),
            ]
            again = _leads(boosted(splits[0][::-1], splits[1], problem), theirs)
            noisy += again[0] < _LEAST_AUC or again[1] < _LEAST_LOSS
            leads.append((auc, loss, *alone))
            client.download(job["id"], model_file := Path(home, f"{name}.rowwise"))
            slowdowns.append(_slowdowns(rowwise.load_model(model_file), splits[1]))
    auc, loss, auc_alone, loss_alone = np.mean(leads, axis=0).tolist()
    figures += [
        Figure("Mean lead in AUC", auc, "", at_least=0),
        Figure("Mean lead in log loss", loss, "%", at_least=0),
        Figure("Mean lead in AUC without trees", auc_alone, ""),
        Figure("Mean lead in log loss without trees", loss_alone, "%"),
        Figure("Sets where LightGBM, holding out another tenth, misses its own score", noisy, ""),
    ]
    for rows_are, each in zip(("raw", "encoded"), np.transpose(slowdowns), strict=True):
        title = f"Time to predict {rows_are} rows with trees, against without"
        figures += [
            Figure(f"{title}: the median", float(np.median(each)), "×"),
            Figure(f"{title}: the most", float(each.max()), "×"),
        ]
    return Findings(figures=figures)


def on_tuning_sets(rounds: int) -> Findings:
    return _compared(TUNING)


def on_scoring_sets(rounds: int) -> Findings:
    return _compared(SCORING)
