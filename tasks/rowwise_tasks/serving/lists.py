"""Answers requests for recommendations and for similar items, a slice at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.frames import Row
from rowwise.inference.options import BadOption, column_for, item_column
from rowwise.inference.recommending import Choice, Recommendation, Recommender
from rowwise.inference.trained import TrainedModel
from rowwise_tasks.errors import Refusal
from rowwise_tasks.serving import frames
from rowwise_tasks.serving.frames import Json, Lists
from rowwise_tasks.serving.model_cache import ModelCache
from rowwise_tasks.serving.predictions import IdCounts, rows_from
from rowwise_tasks.serving.turns import Steps, in_parts, result_of

T = TypeVar("T")
_ROWS_A_SLICE = 1024
_QUICK_CHARACTERS = 20_000
"""Ids whose texts are no longer than this are looked up within one slice."""
_ID_READERS = ThreadPoolExecutor(4, "read-ids")
# Limits on the work of one request.
_MOST_PRODUCTS = 1_000_000_000
_MOST_PAIRS = 10_000_000
_MOST_LISTED = 1_000_000


def recommend(models: ModelCache, ask: Json, lists: Lists) -> Steps[Json]:
    """List items for each row. With `rerank`, a second model orders the first one's best."""
    options, source, rows = ask["recommend"], ask["source"], []
    model = yield from result_of(models.get(source))
    for _, texts in frames.slices(lists["rows"], 8 * _ROWS_A_SLICE):
        rows += frames.parsed(texts)
        if len(rows) < len(lists["rows"]):
            yield ""
    column = column_for(model.encoder, rows, options["column"])
    if model.recommender(column).lacks_items and "candidates" not in lists:
        yield from _reread(models, source, model, column, "candidates", "list the candidates")
    if options["exclude_seen"] and model.recommender(column).needs_histories(rows):
        model.recommender(column).encode(rows[:1])  # A faulty request should not cost a reading.
        yield from _reread(
            models, source, model, column, "exclude_seen", "set exclude_seen to false"
        )
    recommender, rerank = model.recommender(column), options["rerank"]

    def choice_of() -> Choice:
        given = frames.parsed(lists["candidates"]) if "candidates" in lists else None
        return Choice(
            rerank["top"] if rerank else options["k"],
            options["exclude_seen"],
            recommender.candidates(given, len(rows)),
            recommender.ids.rows_of(frames.parsed(lists.get("exclude", [])), "exclude"),
            None if rerank else options["rank_by"],
            options["approximate"],
        )

    choice = yield from _with_ids(choice_of, lists.get("candidates"), lists.get("exclude"))
    most = _most_rows(recommender, choice)
    if len(rows) > most:
        count = recommender.most_candidates(choice)
        detail = f"With this k and {count:,} candidates, send at most {most:,} rows at a time."
        raise BadOption(("rows",), detail)
    answer: Json = {"column": column, "user_column": recommender.roles.user, "max_rows": most}
    answer["unknown_candidates"] = sum(each.unknown for each in choice.candidate_sets)
    if choice.approximate and choice.candidates is None:
        building = models.once(model, ("index", id(recommender)), recommender.built_index)
        answer["index_recall"] = (yield from result_of(building)).recall
    second = None
    if rerank:
        second = _reranker((yield from result_of(models.get(rerank["source"]))), column)
    counts = IdCounts()
    for first in range(0, len(rows), _ROWS_A_SLICE):
        span = slice(first, first + _ROWS_A_SLICE)
        with rows_from(first):
            queries = recommender.encode(rows[span])
            others = second and second.encode(rows[span])
        counts.add(recommender.id_counts(queries))
        given = choice.candidates
        own = choice._replace(candidates=given[span]) if isinstance(given, list) else choice
        found = recommender.lists(rows[span], queries, own)
        if second and others:
            final = Choice(options["k"], exclude_seen=False, rank_by=options["rank_by"])
            found = _reranked(second, rows[span], others, found, final, answer)
        yield from in_parts(found)
    return answer | counts.as_answer()


def similar(models: ModelCache, ask: Json, lists: Lists) -> Steps[Json]:
    """List the nearest items for each id."""
    options, source = ask["similar"], ask["source"]
    model = yield from result_of(models.get(source))
    column = item_column(model.encoder, options["column"])
    if model.recommender(column).lacks_items:
        yield from _reread(models, source, model, column, "column", "choose another column")
    recommender = model.recommender(column)
    count = max(1, len(recommender.ranker.rows))
    most = max(1, min(_MOST_PRODUCTS // count, _MOST_LISTED // min(options["k"], count)))
    if len(lists["ids"]) > most:
        raise BadOption(
            ("ids",), f"With this k and {count:,} items, send at most {most:,} ids at a time."
        )
    rows = yield from _with_ids(
        lambda: recommender.ids.rows_of(frames.parsed(lists["ids"]), "ids"), lists["ids"]
    )
    yield from in_parts(recommender.similar(rows, options["k"]))
    (counts := IdCounts()).add({column: (int((rows == 0).sum()), len(rows))})
    return {"column": column} | counts.as_answer()


def _with_ids(read: Callable[[], T], *lists: list[str] | None) -> Steps[T]:
    """Call a function that looks up the ids in some lists, in the background if they are many."""
    if sum(len(text) for texts in lists for text in texts or ()) <= _QUICK_CHARACTERS:
        return read()
    return (yield from result_of(_ID_READERS.submit(read)))


def _reread(
    models: ModelCache, source: str, model: TrainedModel, column: str, option: str, advice: str
) -> Steps[None]:
    try:
        yield from result_of(
            models.once(model, column, lambda: models.reread(source, model, column))
        )
    except Refusal as refusal:
        raise BadOption((option,), f"{refusal} Or {advice}.") from None


def _most_rows(recommender: Recommender, choice: Choice) -> int:
    count = max(1, recommender.most_candidates(choice))
    listed, pairs = (
        min(choice.k, count),
        _MOST_PRODUCTS if recommender.ranker.is_dot_product else _MOST_PAIRS,
    )
    return max(1, min(pairs // count, _MOST_LISTED // listed))


def _reranker(model: TrainedModel, column: str) -> Recommender:
    if column not in model.encoder.single_valued:
        raise BadOption(("rerank", "model"), f"That model has no id column {column!r} to rank.")
    return model.recommender(column)


def _reranked(
    second: Recommender,
    rows: Sequence[Row],
    queries: EncodedRows,
    found: Iterator[list[Recommendation]],
    choice: Choice,
    answer: dict[str, Any],
) -> Iterator[list[Recommendation]]:
    """Yield each list in the second model's order, and count in `answer` the ids that it lacks."""
    for at, listed in enumerate(found):
        candidates = second.ids.among([each["id"] for each in listed], "rerank")
        answer["unknown_candidates"] += candidates.unknown
        own = queries.take(np.array([at]))
        yield from second.lists(rows[at : at + 1], own, choice._replace(candidates=candidates))
