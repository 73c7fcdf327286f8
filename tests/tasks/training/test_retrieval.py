import math
from collections import Counter

import numpy as np
import pytest

from rowwise.encoding.roles import Roles
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.factorization import Factorization
from rowwise.families.tasks import RETRIEVAL
from rowwise.settings.parameters import StochasticGradientDescentParameters
from rowwise_tasks.data.batches import Examples
from tests.shop import SIDE_FEATURES, TWO_TOWER, as_csv, described, items_of, purchases, shop_spec
from tests.tasks.training.kit import learner_for, values

ROWS = purchases()
STRANGERS = [
    ROWS[0] | {"user": "new", "item": "03é"},
    ROWS[0] | {"user": "newer", "item": "04é"},
    *(ROWS[1] | {"user": "001", "item": item} for item in ("unknown", "unheard of", "unknown", "")),
]


def figures_of(lists, held_out):
    recalls, gains = [], []
    for user, listed in lists.items():
        wanted = items_of(held_out, user) - {""}
        ranks = [rank for rank, item in enumerate(listed[:10], 1) if item in wanted]
        ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(10, len(wanted)) + 1))
        recalls.append(len(ranks) / len(wanted))
        gains.append(sum(1 / math.log2(rank + 1) for rank in ranks) / ideal)
    return pytest.approx({"recall_at_10": np.mean(recalls), "ndcg_at_10": np.mean(gains)})


def test_the_loss_is_a_corrected_softmax_and_only_its_rows_move():
    features, sides = {"item": "i", "user": "u"}, Roles("user", "item").sides(["item", "user"], {})
    tables = {"i": TableShape(9, 3), "u": TableShape(9, 3)}
    architecture = Architecture(
        Factorization(embedding_l2=0.1), RETRIEVAL, tables, features, 0, sides
    )
    learner = learner_for(architecture, StochasticGradientDescentParameters(0.5), "xla")
    items, users = ids = np.int32([[1, 2, 2, 5], [3, 4, 3, 1]])
    log_shares = np.log([0.1, 0.6, 0.6, 0.05], dtype="f")
    batch = Examples(ids, np.empty((0, 4), "f"), log_shares).take(np.arange(4), 7)
    learner.train(batch)  # So that the biases are not 0.
    before = values(learner.variables.weights)
    u, v = before["tables/u/embeddings"][users], before["tables/i/embeddings"][items]
    odds = np.exp(u @ v.T + before["tables/i/bias"][items, 0] - log_shares)
    expected = np.mean(-np.log(np.diag(odds) / odds.sum(1)) + 0.1 * (u**2 + v**2).sum(1))
    assert learner.train(batch) == pytest.approx(expected, abs=1e-5)
    moved = (
        values(learner.variables.weights)["tables/i/embeddings"] != before["tables/i/embeddings"]
    )
    assert np.flatnonzero(moved.any(1)).tolist() == [1, 2, 5]


@pytest.mark.parametrize("patches", [(), (SIDE_FEATURES, TWO_TOWER)], ids=["pairs", "towers"])
@pytest.mark.long
def test_the_figures_are_those_of_the_served_lists_and_a_restore_is_exact(api, train, patches):
    seen, held_out = ROWS[100:], ROWS[:100] + STRANGERS
    validation = api.upload(as_csv(held_out))
    more = {
        "data": {"validation": validation, "test": validation},
        "training": {"checkpoint_every_steps": 7, "keep_checkpoints": 99},
    }
    job = train(api.post(shop_spec(api, seen, more, *patches)))
    firsts = {row["user"]: row for row in reversed(held_out)}
    queries = [{"user": user, "age": row["age"]} for user, row in firsts.items()]
    lists = [[each["id"] for each in found] for found in api.recommend(job, queries)]
    assert job["best_metrics"] == figures_of(dict(zip(firsts, lists, strict=True)), held_out)
    assert job["test_metrics"] == job["best_metrics"]
    assert train(api.evaluate(job, validation))["test_metrics"] == pytest.approx(
        job["best_metrics"]
    )

    counts = Counter(row["item"] for row in seen)
    popular = sorted(counts, key=lambda item: (-counts[item], item))
    unseen = {user: [x for x in popular if x not in items_of(seen, user)] for user in firsts}
    assert job["baseline_metrics"] == figures_of(unseen, held_out)
    assert job["best_metrics"]["ndcg_at_10"] > 2 * job["baseline_metrics"]["ndcg_at_10"]

    middle = next(c for c in api.list(job, "checkpoints") if c["iterations"] == 14)
    assert api.outcome(train(api.restore(job, checkpoint_id=middle["id"]))) == api.outcome(job)


def test_replicas_take_the_softmax_over_the_whole_batch(api, train):
    spec = shop_spec(api, ROWS, SIDE_FEATURES, {"training": {"epochs": 1}})
    alone, mirrored = (
        train(api.post(spec | {"distribution": {"strategy": x}})) for x in ("single", "mirrored")
    )
    rows = [described(item) | {"user": "001", "age": 21} for item in range(9)]
    assert api.predict(mirrored, rows) == pytest.approx(api.predict(alone, rows), abs=1e-4)


def test_leave_last_out_holds_out_each_users_latest_row(api, train):
    rows = [*ROWS, ROWS[0] | {"user": "once"}]
    split = {"data": {"leave_last_out": True, "time_column": "time"}, "training": {"epochs": 1}}
    job = train(api.post(shop_spec(api, rows, split)))
    assert "421 training and 60 validation rows" in str(api.list(job, "events"))
    latest = {row["user"]: row["item"] for row in sorted(ROWS, key=lambda row: row["time"])}
    for user, found in zip(
        latest, api.recommend(job, [{"user": u} for u in latest], k=99), strict=True
    ):
        assert items_of(ROWS, user) & {each["id"] for each in found} == {latest[user]}


def test_a_user_and_an_item_are_a_whole_spec(api):
    spec = {"data": shop_spec(api, ROWS)["data"]}
    plan = api.call("POST", "/v1/jobs/validate", 200, json=spec)
    assert (plan["spec"]["embedding"]["columns"], plan["warnings"]) == (["user", "item"], [])


def test_what_retrieval_cannot_do_is_refused(api):
    hashed = {
        "tables": {"t": {"ids": "hash", "vocabulary_size": 9}},
        "features": {"item": {"table": "t"}},
    }
    unequal = {"tables": {"t": {"embedding_dim": 3}}, "features": {"item": {"table": "t"}}}
    for pointer, *patches in (
        ("/data/label", {"data": {"label": "stars"}}),
        ("/data/label", {"data": {"task": "regression"}}),
        ("/data/user", {"data": {"user": None}}),
        ("/data/item", {"data": {"item": "user"}}),
        ("/data/item", {"data": {"item": "tags"}}, TWO_TOWER),
        ("/data/item_features/0", {"data": {"item_features": ["tags"]}}),
        ("/data/leave_last_out", {"data": {"leave_last_out": True}}),
        ("/model/type", {"model": {"type": "mlp"}}),
        ("/model", {"embedding": unequal | {"columns": ["user"]}}, TWO_TOWER),
        ("/embedding/tables/t/ids", {"embedding": hashed | {"columns": ["user"]}}),
        ("/training/batch_size", {"training": {"batch_size": 1}}),
        ("/data/task", {"accelerator": "tpu", "embedding": {"placement": "sparsecore"}}),
    ):
        assert list(api.faults("/v1/jobs", shop_spec(api, ROWS, *patches))) == [pointer]
