"""A small log with every kind of column, in each format, and a spec that uses them all."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet


def log_rows(count=600):
    rng = np.random.default_rng(0)
    rows = []
    for index in range(count):
        tags = [f"t{x}" for x in rng.integers(0, 9, rng.integers(0, 4))]
        user, price = int(rng.integers(0, 20)), float(rng.integers(1, 50))
        is_click = rng.normal() + 2 * ("t1" in tags) + 2 * (user % 2) - price / 25 > 0.5
        rows.append(
            {
                "user": None if index % 50 == 7 else user,
                "site": ["007", "7", "7e091613", "NA", "18446744073709551617"][index % 5],
                "slot": index % 4,
                "tags": tags,
                "strengths": [float(x) for x in rng.integers(1, 4, len(tags))],
                "last seen": [f"t{x}" for x in rng.integers(0, 9, rng.integers(0, 4))],
                "price": None if index % 40 == 3 else price,
                "views": -999 if index % 30 == 1 else int(rng.geometric(0.05)),
                "day": f"2024-01-{1 + index * 20 // count:02}",
                "weight": 1 + index % 2,
                "action": "click" if is_click else "skip",
            }
        )
    return rows


def as_text(value):
    if isinstance(value, list):
        return "|".join(map(str, value))
    return "" if value is None else str(value)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(as_text, row.values()) for row in rows)])
    return text.getvalue().encode()


def as_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_parquet(rows):
    """As pandas writes it: whole numbers with a blank are floats, and text may be a category."""
    table, file = pa.Table.from_pylist(rows), io.BytesIO()
    changed = {
        "user": table["user"].cast(pa.float64()),
        "site": table["site"].dictionary_encode(),
        "day": table["day"].cast(pa.date32()),
    }
    columns = {name: changed.get(name, table[name]) for name in table.column_names}
    pyarrow.parquet.write_table(pa.table(columns), file, row_group_size=250)
    return file.getvalue()


def as_workbook(**sheets):
    import openpyxl  # The environments of the other runtimes lack it.

    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def log_spec(train):
    return {
        "data": {
            "train": train,
            "time_column": "day",
            "validation_fraction": 0.2,
            "label": "action",
            "task": "binary",
            "positive_label": "click",
            "weight_column": "weight",
            "numeric": ["price", "views"],
            "transforms": {
                "*": {"type": "signed_log"},
                "price": {"type": "quantile_buckets", "buckets": 4},
            },
            "format": {"missing": ["-999"]},
        },
        "embedding": {
            "embedding_dim": 4,
            "columns": ["user"],
            "tables": {
                "sites": {"ids": "hash", "vocabulary_size": 1000},
                "slots": {"ids": "integer", "vocabulary_size": 10},
                "tags": {"combiner": "sqrtn"},
            },
            "features": {
                "site": {"table": "sites"},
                "slot": {"table": "slots"},
                "tags": {"table": "tags", "separator": "|", "weight_column": "strengths"},
                "last seen": {"table": "tags", "separator": "|", "max_sequence_length": 2},
            },
        },
        "model": {"type": "deepfm", "hidden_units": [8], "embedding_l2": 0.01},
        "training": {"epochs": 6, "batch_size": 64},
    }
