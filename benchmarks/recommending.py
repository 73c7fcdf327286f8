"""Top-k against a bare matrix product, retrieval against `implicit`, and a sweep."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.race import Timing
from benchmarks.report import Figure, Findings
from benchmarks.service import idle_trainer, seconds_between
from examples import movielens
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.roles import Roles
from rowwise.families.initial_weights import InitialWeights
from rowwise.families.registry import family_named
from rowwise.families.tasks import RETRIEVAL, Scale
from rowwise.inference.catalog import Catalog
from rowwise.inference.ranking import top
from rowwise.inference.trained import TrainedModel
from rowwise.inference.users import Histories
from rowwise_app.cli import spec_file
from rowwise_app.cli.uploads import Uploads
from rowwise_app.client import Client
from rowwise_app.server import embedded
from rowwise_tasks.config import Config
from rowwise_tasks.data.ids import vocabulary_of

_ITEMS, _WIDTH, _K, _SEEN = 1_000_000, 64, 10, 100
_USERS = 1000
_ALS_SETTINGS = [(32, 0.05, 1), (32, 10, 2), (64, 10, 2), (64, 30, 4), (128, 50, 5)]
"""Factors, regularization and alpha."""
_TIMED_ALS = _ALS_SETTINGS[3]


def _large_model(family: str, users: int = 1) -> TrainedModel:
    """Random weights, and a history for the first user."""
    known = {
        "user": vocabulary_of([pa.array(np.arange(users)).cast(pa.string())]),
        "item": vocabulary_of([pa.array(np.arange(_ITEMS)).cast(pa.string())]),
    }
    encoder = Encoder(
        {name: name for name in known}, known, {}, Scale(0, 1), roles=Roles("user", "item")
    )
    architecture = encoder.architecture(
        family_named(family)(), RETRIEVAL, dict.fromkeys(known, _WIDTH)
    )
    first = InitialWeights(architecture, encoder.label, 0)
    had = np.linspace(1, _ITEMS, _SEEN, dtype=np.int32)
    catalog = Catalog(
        histories={"item": Histories("user", known["user"], np.array([0, 0, _SEEN]), had)}
    )
    return TrainedModel(
        architecture, encoder, {path: first(path) for path in architecture.shapes()}, catalog
    )


def top_k(rounds: int) -> Findings:
    models = {family: _large_model(family) for family in ("factorization", "two_tower")}
    items, user = (
        models["factorization"].weights[f"tables/{x}/embeddings"][1:] for x in ("item", "user")
    )

    def bare() -> np.ndarray:
        scores = items @ user[0]
        best = np.argpartition(scores, -_K)[-_K:]
        return best[np.argsort(-scores[best])]

    calls = {"NumPy": bare} | {
        name: lambda m=model: m.recommend([{"user": 0}], _K) for name, model in models.items()
    }
    (found,) = calls["factorization"]()
    assert [each["id"] for each in found] == [
        models["factorization"].encoder.known_in("item")[x].decode() for x in bare()
    ]
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + 10 * rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - began)
    findings = Findings({name: Timing.of(each[1:]) for name, each in seconds.items()})
    for name in models:
        findings.ratio(f"{name}: time against a bare product and top-k", name, "NumPy", at_most=1.5)
    return findings


def _clustered_model() -> TrainedModel:
    """Users and items in 2,000 overlapping clusters. Each user has had their best items."""
    model, rng = _large_model("factorization", _USERS), np.random.default_rng(0)
    centres = rng.normal(size=(2000, _WIDTH)).astype("f")
    for name in ("user", "item"):
        table = model.weights[f"tables/{name}/embeddings"]
        noise = rng.standard_normal(table.shape, np.float32)
        table[:] = (centres[rng.integers(len(centres), size=len(table))] + 0.7 * noise) / 8
    items, users = (model.weights[f"tables/{x}/embeddings"][1:] for x in ("item", "user"))
    had = [1 + top(x, _SEEN) for some in np.array_split(users, 20) for x in some @ items.T]
    starts = np.append(0, _SEEN * np.arange(_USERS + 1))
    model.catalog.histories["item"] = Histories(
        "user", model.encoder.known_in("user"), starts, np.concatenate(had)
    )
    return model


def index(rounds: int) -> Findings:
    model, begun = _clustered_model(), time.perf_counter()
    reported, time_to_build = model.build_index(), time.perf_counter() - begun
    seconds: dict[str, list[float]] = {"Exact": [], "Approximate": []}
    hits = []
    for users in np.arange(25 * rounds).reshape(rounds, -1) % _USERS:
        lists = []
        for name, times in seconds.items():
            lists.append([])
            for user in users:
                begun = time.perf_counter()
                (listed,) = model.recommend([{"user": user}], _K, approximate=name != "Exact")
                times.append(time.perf_counter() - begun)
                lists[-1].append({each["id"] for each in listed})
        hits += [len(exact & ours) for exact, ours in zip(*lists, strict=True)]
    found = Findings({name: Timing.of(each) for name, each in seconds.items()})
    found.ratio("Speed against exact lists", "Exact", "Approximate", at_least=10)
    found.figures += [
        Figure("Recall@10", 100 * np.mean(hits) / _K, "%", at_least=95),
        Figure("The recall that the index reports", 100 * reported, "%"),
        Figure("Building the index", time_to_build, " s"),
    ]
    return found


@contextmanager
def _movielens() -> Iterator[tuple[Client, Path]]:
    with TemporaryDirectory() as scratch:
        folder = movielens.write(Path(scratch)).parent
        with embedded(Config(home=folder / "home", database_url=None, broker_url=None)) as client:
            yield client, folder


def _als(
    train: pd.DataFrame, held_out: pd.DataFrame, factors: int, l2: float, alpha: float
) -> tuple[float, float]:
    """Return the NDCG of ALS, and the seconds that it took from the pairs to the lists."""
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    begun = time.perf_counter()
    (users, user_ids), (items, item_ids) = (pd.factorize(train[x]) for x in ("userId", "movieId"))
    had = csr_matrix((np.ones(len(train), np.float32), (users, items)))
    with threadpool_limits(1, "blas"):  # As `implicit` asks.
        model = AlternatingLeastSquares(factors, l2, alpha, random_state=0)
        model.fit(had, show_progress=False)
    lists, _ = model.recommend(np.arange(len(user_ids)), had, _K)
    seconds = time.perf_counter() - begun
    gains, scores = 1 / np.log2(np.arange(_K) + 2), []
    for user, wanted in held_out.groupby("userId")["movieId"]:
        hits = item_ids[lists[user_ids.get_loc(user)]].isin(wanted)
        scores.append(gains[hits].sum() / gains[: wanted.nunique()].sum())
    return float(np.mean(scores)), seconds


def retrieval(rounds: int) -> Findings:
    with _movielens() as (client, folder):
        spec = Uploads(client, folder).upload_sources(
            spec_file.read(folder / "movie-recommendations.json")
        )
        idle_trainer()
        job = client.wait(client.submit(spec)["id"], show=False)
        seconds = seconds_between(client, job, "running", "succeeded")
        splits = [pd.read_csv(folder / f"ratings-{name}.csv") for name in ("train", "validation")]
    results = {settings: _als(*splits, *settings) for settings in _ALS_SETTINGS}
    als, als_seconds = max(results.values())[0], results[_TIMED_ALS][1]
    return Findings(
        figures=[
            Figure(
                "NDCG@10 at the last step", 100 * job["metrics"]["ndcg_at_10"], "%", at_least=34
            ),
            Figure("Recall@10 at the last step", 100 * job["metrics"]["recall_at_10"], "%"),
            Figure(f"NDCG@10 of implicit's ALS, the best of {len(_ALS_SETTINGS)}", 100 * als, "%"),
            Figure("NDCG@10 of the most popular", 100 * job["baseline_metrics"]["ndcg_at_10"], "%"),
            Figure("The job, from claimed to succeeded", seconds, " s"),
            Figure("ALS with 64 factors and 15 rounds", als_seconds, " s"),
            Figure("The job's time against that", seconds / als_seconds, at_most=6),
        ]
    )


def sweep(rounds: int) -> Findings:
    """With three seeds of the sampler, as one may be lucky."""
    with _movielens() as (client, folder):
        request = spec_file.read(folder / "movie-sweep.yaml")
        request["spec"] = Uploads(client, folder).upload_sources(request["spec"])
        poor = client.wait(client.submit(request["spec"])["id"], show=False)
        figures = [Figure("RMSE of the starting spec", poor["best_metrics"]["rmse"], "")]
        for seed in range(3):
            ended = client.wait_for_sweep(
                client.submit_sweep(request | {"seed": seed})["id"], show=False
            )
            pruned = sum(trial["status"] == "pruned" for trial in ended["trials"])
            name = f"Best RMSE of {len(ended['trials'])} trials, {pruned} pruned, with seed {seed}"
            figures.append(Figure(name, ended["best_metrics"]["rmse"], "", at_most=0.88))
    return Findings(figures=figures)
