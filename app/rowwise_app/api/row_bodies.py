"""Takes the rows and other long lists out of a request's body, without parsing them all at once.

As Python objects they could take forty times their size. So the API checks them one at a time, and
keeps only their text for the predictor.
"""

import io
import json
from collections.abc import Iterator

from rowwise.settings.faults import MOST_FAULTS, Fault
from rowwise_app.api.nesting import MAX_NESTING, require_shallow, too_deep
from rowwise_tasks.data.json_text import BadJson, JsonText
from rowwise_tasks.errors import Invalid

MAX_ROWS = 100_000
MAX_CANDIDATES = 1_000_000
_LIMITS = {
    "rows": MAX_ROWS,
    "ids": MAX_ROWS,
    "candidates": MAX_CANDIDATES,
    "exclude": MAX_CANDIDATES,
}
_MOST_OTHER_CHARACTERS = 1 << 18
_DECODER = json.JSONDecoder()


def split(body: io.BytesIO) -> tuple[bytes, dict[str, list[str]]]:
    """Split the long lists off a JSON body.

    Returns:
        The body with those lists emptied, and the JSON texts of each one's items.
    """
    body.seek(0)
    encoding = json.detect_encoding(body.read(4))
    body.seek(0)
    text = JsonText(io.TextIOWrapper(body, encoding, "surrogatepass"), _DECODER)
    lists: dict[str, list[str]] = {}
    try:
        if not text.peek():
            return b"", lists
        rest = "{" + ",".join(_members(text, lists)) + "}" if text.take("{") else text.value()[1]
        if text.peek():
            raise BadJson("is not JSON (Extra data)")
    except (BadJson, UnicodeError) as error:
        what = error if isinstance(error, BadJson) else "is not JSON, as it is not UTF-8"
        raise Invalid([Fault((), f"The body {what}, on line {text.line}.")]) from None
    except RecursionError:
        raise too_deep() from None
    return rest.encode(errors="surrogatepass"), lists


def _members(text: JsonText, lists: dict[str, list[str]]) -> Iterator[str]:
    """Yield the text of each member of the body's object, moving long lists into `lists`."""
    remaining = _MOST_OTHER_CHARACTERS
    for _ in text.members("}"):
        key, source = text.value()
        if not isinstance(key, str) or not text.take(":"):
            raise BadJson("is not JSON (Expecting a name and ':')")
        if key in _LIMITS and text.take("["):
            lists[key], member = _list(text, key), f"{source}:[]"
        else:
            lists.pop(key, None)
            member = f"{source}:{text.value()[1]}"
        if (remaining := remaining - len(member)) < 0:
            detail = (
                "Only `rows`, `ids`, `candidates` and `exclude` may be long, and each must be a "
                "list."
            )
            raise Invalid([Fault((str(key)[:100],), detail)])
        yield member


def _list(text: JsonText, key: str) -> list[str]:
    """Check the items of the list under `key`, and return their JSON texts."""
    texts: list[str] = []
    faults = []
    for index, _ in enumerate(text.members("]")):
        if index == _LIMITS[key]:
            raise Invalid(
                [Fault((key,), f"`{key}` should have at most {_LIMITS[key]} items. Send fewer.")]
            )
        value, source = text.value()
        if len(source) > MAX_NESTING and source.count("[") + source.count("{") > MAX_NESTING - 2:
            require_shallow(value, depth=2)
        if key == "rows" and not isinstance(value, dict):
            faults.append(
                Fault((key, index), "A row must be a dictionary of column names and values.")
            )
            if len(faults) > MOST_FAULTS:
                break
        texts.append(source)
        del value  # Or two large ones would be held at once.
    if faults:
        raise Invalid(faults)
    return texts
