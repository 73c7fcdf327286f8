"""Jobs that learn from the order of each user's items."""

import numpy as np
import pytest

from rowwise_app.cli import scoring
from tests.clicks import as_csv
from tests.conftest import BACKEND
from tests.walks import ITEMS, walk_spec, walks

KINDS = as_csv(
    [{"item": f"i{x}", "kinds": f"a{x % 4}|b{x % 3}", "size": x % 5} for x in range(ITEMS)]
)


def ids(lists):
    return [[each["id"] for each in listed] for listed in lists]


@pytest.mark.long
def test_a_transformer_lists_the_next_item_restores_exports_and_warm_starts(api, train, tmp_path):
    described = {
        "data": {"items": api.upload(KINDS), "numeric": ["size"]},
        "embedding": {
            "columns": ["item"],
            "tables": {"kinds": {}},
            "features": {"kinds": {"table": "kinds", "separator": "|"}},
        },
        "training": {
            "negatives": {"uniform": 16},
            "checkpoint_every_steps": 50,
            "keep_checkpoints": 9,
        },
    }
    job = train(api.post(walk_spec(api, described)))
    assert job["best_metrics"]["ndcg_at_10"] > 0.9 > 0.3 > job["baseline_metrics"]["ndcg_at_10"]
    assert job["spec"]["data"]["item_features"] == ["kinds", "size"]
    assert [x["name"] for x in api.client.layout(job["id"])["tables"]] == ["item", "kinds"]
    middle = next(x for x in api.list(job, "checkpoints") if x["iterations"] == 150)
    assert api.outcome(train(api.restore(job, checkpoint_id=middle["id"]))) == api.outcome(job)

    # u0 walked from i0 to i6, of which the last was held out.
    own = [f"i{x}" for x in range(7)]
    stored, brought, visitor = ids(
        api.recommend(job, [{"user": "u0"}, {"history": own}, {"history": ["i20", "i21"]}], k=ITEMS)
    )
    assert stored == brought and stored[0] == "i7" and len(stored) == ITEMS - 7
    as_texts = [{"user": "u0", "history": " "}, {"history": "i20|i21"}]
    assert ids(api.recommend(job, as_texts, k=ITEMS)) == [stored, visitor]
    assert visitor[0] == "i22" and len(visitor) == ITEMS - 2
    assert (
        "Add 'user' to the row"
        in api.faults(f"/v1/jobs/{job['id']}/recommend", {"rows": [{}]})["/rows/0/user"]
    )
    ((best,),) = api.recommend(job, [{"user": "u0"}], k=1)
    assert api.predict(job, [{"user": "u0", "item": "i7"}]) == pytest.approx(
        [best["score"]], rel=1e-4
    )

    assert ids(
        api.download(job, tmp_path / "all", histories=True).recommend([{"user": "u0"}], 1)
    ) == [["i7"]]
    model = api.download(job, tmp_path / "private")
    assert model.catalog.latest is None and ids(model.recommend([{"history": own}], 1)) == [["i7"]]
    with pytest.warns(UserWarning, match="scored as a new user's"):
        model.predict([{"user": "u0", "item": "i7"}])
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model.export_saved_model(tmp_path / "saved")
        serve = tf.saved_model.load(tmp_path / "saved").signatures["serving_default"]
        row = {"item": "i7", "kinds": "a3|b1", "history": "\t".join(own), "size": np.float64(2)}
        exported = serve(**{name: tf.constant([x]) for name, x in row.items()})["predictions"]
        assert exported.numpy() == pytest.approx([best["score"]], rel=1e-4)

    later = api.upload(as_csv([row for row in walks(steps=9) if row["at"] > 6]))
    assert train(api.evaluate(job, later))["test_metrics"]["ndcg_at_10"] > 0.9
    other_unit = api.upload(as_csv([row | {"at": row["at"] - 100} for row in walks(users=5)]))
    assert "before all that the model has stored" in str(
        api.list(train(api.evaluate(job, other_unit)), "events")
    )
    data = {"train": later, "validation_fraction": 0}
    child = train(
        api.post({"warm_start": {"job": job["id"]}, "data": data, "training": {"max_steps": 0}})
    )
    carried, brought = ids(
        api.recommend(child, [{"user": "u0"}, {"history": [*own, "i7", "i8"]}], k=3)
    )
    assert carried == brought and carried[0] == "i9"


def test_din_tells_a_next_item_from_others_by_the_clicked_history(api, train):
    rng = np.random.default_rng(0)
    rows = [row | {"clicked": 1} for row in walks()]
    rows += [
        row | {"item": f"i{rng.integers(ITEMS)}", "at": row["at"] - 0.5, "clicked": 0}
        for row in rows
    ]
    data = {"train": api.upload(as_csv(rows)), "task": "binary", "label": "clicked"}
    data |= {
        "leave_last_out": None,
        "validation_fraction": 0.15,
        "history": {"only_positive": True},
    }
    changes = {
        "data": data,
        "embedding": {"columns": ["item"]},
        "model": {"type": "din", "layers": None},
    }
    job = train(
        api.post(
            walk_spec(
                api,
                changes,
                {
                    "training": {
                        "batch_size": 64,
                        "checkpoint_every_steps": 50,
                        "keep_checkpoints": 9,
                    }
                },
            )
        )
    )
    assert job["best_metrics"]["auc"] > 0.85
    near, far = api.predict(
        job, [{"history": ["i1", "i2", "i3", "i4"], "item": x} for x in ("i5", "i25")]
    )
    assert near > 0.5 > far
    assert api.predict(job, [{"user": "u0", "item": "i7"}]) == api.predict(
        job, [{"history": ["i3", "i4", "i5", "i6"], "item": "i7"}]
    )
    middle = next(x for x in api.list(job, "checkpoints") if x["iterations"] == 250)
    assert api.outcome(train(api.restore(job, checkpoint_id=middle["id"]))) == api.outcome(job)


@pytest.mark.parametrize("skips", [None, True])
def test_a_page_of_rows_with_one_time_is_warned_of_unless_ties_are_skipped(api, train, skips):
    rows = [row | {"at": row["at"] // 4, "clicked": index % 2} for index, row in enumerate(walks())]
    data = {"train": api.upload(as_csv(rows)), "task": "binary", "label": "clicked"}
    changes = {
        "model": {"type": "din", "layers": None},
        "training": {"epochs": None, "max_steps": 1},
    }
    job = train(
        api.post(walk_spec(api, changes, {"data": data | {"history": {"skip_ties": skips}}}))
    )
    assert ("set data.history.skip_ties" in str(api.list(job, "events"))) == (not skips)


def test_a_file_of_histories_alone_is_read_as_one_column(api, tmp_path):
    job = api.post(walk_spec(api))
    for lines in (["i1|i2|i3"], ["i1|i2|i3", "i5|i6"], ["i1|i2", "i5|i6"]):
        (path := tmp_path / "visitors.csv").write_text("\n".join(["history", *lines]))
        ((_, column, records),) = (
            (0, x, list(y)) for _, x, y in scoring.users_in(api.client, job, path, {}, None)
        )
        assert column == "item" and [row["history"] for row, _ in records] == [
            x.split("|") for x in lines
        ]


def test_init_suggests_a_transformer_for_a_log_with_times(api):
    spec = api.client.suggest(api.upload(as_csv(walks())), user="user", item="item", time="at")[
        "spec"
    ]
    plan = api.client.validate(spec)
    assert (spec["model"]["type"], list(spec["embedding"]["features"])) == ("transformer", ["item"])
    assert plan["spec"]["data"]["leave_last_out"] and plan["warnings"] == []


@pytest.mark.parametrize(
    ("patch", "pointer", "words"),
    [
        ({"data": {"history": None}}, "/data/history", "needs data.history"),
        ({"data": {"time_column": None, "leave_last_out": None}}, "/data/time_column", "earlier"),
        ({"data": {"history": {"only_positive": True}}}, "/data/history/only_positive", "'binary'"),
        ({"embedding": {"columns": ["user", "item"]}}, "/embedding", "would not read 'user'"),
        ({"model": {"heads": 3}}, "/model", "must divide"),
        ({"training": {"hide_item_ids": 0.5}}, "/training/hide_item_ids", "item_features"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(api, patch, pointer, words):
    assert words in api.faults("/v1/jobs", walk_spec(api, patch))[pointer]
