"""The SQL expressions that search jobs by name, tag and id, alike on SQLite and PostgreSQL."""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Text, and_, case, column, exists, literal, or_
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from rowwise_tasks.store.schema import Job

Condition = ColumnElement[bool]
_PART_OF_AN_ID = re.compile("job_[0-9a-f]+|[0-9a-f]{6,}", re.IGNORECASE)
"""A shorter run of digits would be found in most ids."""


class _Members(FunctionElement[Any]):
    """The table of a JSON list's texts, in the column `value`."""

    name = "members"
    inherit_cache = True


@compiles(_Members)
def _as_sql(element: _Members, compiler: Any, **options: Any) -> str:
    function = "json_each" if compiler.dialect.name == "sqlite" else "json_array_elements_text"
    return f"{function}({compiler.process(element.clauses, **options)})"


def any_tag(holds: Callable[[ColumnElement[str]], Condition]) -> Condition:
    """Return the condition that one of a job's tags satisfies `holds`."""
    tags = _Members(Job.tags).table_valued(column("value", Text))
    return exists().select_from(tags).where(holds(tags.c.value))


def matches(search: str) -> Condition:
    """Return the condition that each word is in a job's name, in one of its tags or in its id."""

    def has(word: str) -> Condition:
        places = [Job.name, Job.id] if _PART_OF_AN_ID.fullmatch(word) else [Job.name]
        in_a_tag = any_tag(lambda tag: tag.icontains(word, autoescape=True))
        return or_(in_a_tag, *(place.icontains(word, autoescape=True) for place in places))

    return and_(*map(has, search.split()))


def sort_key(search: str) -> ColumnElement[str]:
    """Return a unique key that is highest for the best match, and among equals for the newest.

    It is the job's id, after a letter that lifts it if its name equals the search, or else has each
    of the words whole.
    """

    def has_whole(word: str) -> Condition:
        return (" " + Job.name + " ").icontains(f" {word} ", autoescape=True)

    is_the_name = Job.name.ilike(re.sub("([/%_])", r"/\1", search.strip()), escape="/")
    has_the_words = and_(*map(has_whole, search.split()))
    return case((is_the_name, "z"), (has_the_words, "y"), else_=literal("", Text)) + Job.id
