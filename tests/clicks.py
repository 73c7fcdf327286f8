"""A small, seeded click log with two labels, a sequence, a time and a segment."""

import copy
import csv
import io

import json_merge_patch
import numpy as np

from rowwise.families.tasks import BINARY, Scored

LABELS = {"click": {"task": "binary"}, "seconds": {"task": "regression", "weight": 0.5}}
SEVERAL = {"data": {"label": None, "task": None, "labels": LABELS}}


def click_rows(count=900, seed=0):
    """`seconds` is blank without a click. Clicks are likelier for low items, and at night."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        user, item, hour = rng.integers(30), rng.integers(12), rng.integers(24)
        price = None if rng.random() < 0.2 else round(rng.lognormal(), 2)
        logit = 0.6 - 0.3 * item + 1.5 * (hour < 6) + (price is None) - user % 2
        click = int(rng.random() < 1 / (1 + np.exp(-logit)))
        rows.append(
            {
                "user": f"u{user}",
                "item": f"i{item}",
                "seen": "|".join(f"i{x}" for x in rng.integers(12, size=rng.integers(4))),
                "price": price,
                "at": f"2024-03-{rng.integers(1, 29):02} {hour:02}:30:00",
                "country": ["de", "fr", ""][user % 3],
                "click": click,
                "seconds": round(20 + 5 * item + rng.normal(), 1) if click else None,
            }
        )
    return rows


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


HELD_OUT = click_rows(300, seed=1)


def click_spec(api, *patches):
    train, validation = (api.upload(as_csv(rows)) for rows in (click_rows(), HELD_OUT))
    spec = {
        "data": {"train": train, "validation": validation, "label": "click", "task": "binary"},
        "embedding": {"columns": ["user", "item"], "embedding_dim": 4},
        "model": {"type": "mlp", "hidden_units": [8]},
        "training": {"epochs": 3, "batch_size": 64},
    }
    for patch in patches:
        spec = json_merge_patch.merge(spec, copy.deepcopy(patch))
    return spec


def metrics_of(predictions, rows, k=None):
    """With a `k`, each user's rows are also ranked by themselves."""
    chances, labels = np.array(predictions), np.array([row["click"] for row in rows], float)
    users = np.array([int(row["user"][1:]) for row in rows]) if k else None
    logits = np.log(chances / (1 - chances))
    return BINARY.metrics(Scored(logits, labels, np.ones(len(rows)), users), None, k or 10)


def exported(model, rows, folder):
    import tensorflow as tf

    columns = {name: [row[name] for row in rows] for name in model.export_saved_model(folder)}
    columns["at"] = np.array(columns["at"], "datetime64[s]").astype(float)
    columns["price"] = np.array(columns["price"], float)
    serve = tf.saved_model.load(folder).signatures["serving_default"]
    return serve(**{name: tf.constant(x) for name, x in columns.items()})
