"""Makes up rows like those that a model will be asked about, from the ids that it knows."""

from typing import Any

import numpy as np

from rowwise.encoding.encoder import KnownIds
from rowwise.encoding.frames import Row
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.roles import Roles
from rowwise.families.signature import HISTORY
from rowwise.inference.scorer import Scorer

_COUNT = 400


def sample_rows(model: Scorer, roles: Roles) -> list[Row]:
    """Return rows of random known ids and blank numbers, without what the model has stored."""
    encoder, catalog, rng = model.encoder, model.catalog, np.random.default_rng(0)
    stored = {
        roles.item,
        *roles.item_features,
        *(catalog.profiles.columns if catalog.profiles else ()),
    }
    drawn = {
        column: encoder.known_in(column) for column in encoder.features if column not in stored
    }
    if roles.user and (users := catalog.latest or catalog.histories.get(roles.item)):
        drawn[roles.user] = users.users
    if catalog.latest:
        del drawn[HISTORY]
    blanks = dict.fromkeys(encoder.columns_of({*encoder.features, *encoder.numeric} - stored))
    return [blanks | {x: _any_of(known, rng) for x, known in drawn.items()} for _ in range(_COUNT)]


def _any_of(known: KnownIds, rng: np.random.Generator) -> Any:
    if known.rows == 1:
        return None
    index = int(rng.integers(known.rows - 1))
    return index if isinstance(known, Numbering) else known[index].decode(errors="surrogatepass")
