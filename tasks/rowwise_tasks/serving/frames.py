"""The messages between the API and the predictor: one JSON object a line, called a *frame*.

A request's long lists are sent in several frames, and its answer may come in several too. So the
frames of a small request never wait long behind those of a large one.

| To the predictor | Meaning |
|---|---|
| `id`, `lists` | More members of the request's `rows`, `candidates` and so on, as JSON texts |
| `id`, `lists`, `ask` | The last of them, and what to do |
| `id`, `cancel` | Nobody waits for the answer any more |
| Nothing | A ping, to which the predictor answers with an empty frame |

| From the predictor | Meaning |
|---|---|
| `id`, `part` | The results of some more rows, as the inside of a JSON list. It may be empty |
| `id`, `part`, `answer` | The last of them, and the rest of the answer |
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

Json = dict[str, Any]
Lists = dict[str, list[str]]
"""The JSON text of each member of a request's long lists, by the list's name."""

SWITCH_SECONDS = 0.0005
"""How long a busy thread of either process may keep the interpreter from a small request."""
_CHARACTERS, _MEMBERS = 1 << 17, 2048


def of_request(id_: int, ask: Json, lists: Lists) -> Iterator[Json]:
    """Yield a request's frames."""
    last: Lists = {}
    for name, texts in lists.items():
        last[name] = []
        for _, some in slices(texts, _MEMBERS):
            if last[name]:
                yield {"id": id_, "lists": {name: last[name]}}
            last[name] = some
    yield {"id": id_, "lists": last, "ask": ask}


def slices(texts: list[str], most: int) -> Iterator[tuple[int, list[str]]]:
    """Yield runs of up to `most` texts, or fewer if they are long, each with its first index."""
    first, size = 0, 0
    for index, text in enumerate(texts, 1):
        if (size := size + len(text)) > _CHARACTERS or index in (first + most, len(texts)):
            yield first, texts[first:index]
            first, size = index, 0


def is_small(rows: list[str]) -> bool:
    """Return whether a request for predictions can be scored together with others."""
    return 0 < len(rows) <= 64 and sum(map(len, rows)) < 1 << 15


def parsed(texts: Sequence[str]) -> list[Any]:
    """Return the values of some JSON texts."""
    return json.loads(f"[{','.join(texts)}]")


def part_of(results: list[Any]) -> str:
    """Return some rows' results as a part of an answer."""
    return json.dumps(results, separators=(",", ":"))[1:-1]
