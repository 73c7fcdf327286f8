"""Writes a suggested spec as YAML, with a comment on each choice."""

import io
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from rowwise_tasks.spec.fields import Path
from rowwise_tasks.suggestion.spec import Suggestion

_OLD_YAML = VersionedResolver(version=(1, 1))


def as_yaml(suggestion: Suggestion) -> str:
    """Return a suggestion as YAML, under a heading that lists the columns left out."""
    heading = "A Rowwise job. `rowwise validate` checks it, and `rowwise train` runs it."
    # `repr` keeps a column's name on its own line, and so within its comment.
    left_out = [f"Left out {name!r}: {why}." for name, why in suggestion.left_out.items()]
    writer, text = YAML(), io.StringIO()
    writer.width = 100
    writer.dump(_commented(suggestion.spec, (), suggestion.comments), text)
    return textwrap.indent("\n".join([heading, *left_out]), "# ") + "\n" + text.getvalue()


def _commented(value: Any, path: Path, comments: dict[Path, str]) -> Any:
    """Convert a value to ruamel's nodes, with the comments for its path attached."""
    if isinstance(value, list):
        (node := CommentedSeq(map(_plain, value))).fa.set_flow_style()
        return node
    if not isinstance(value, dict):
        return _plain(value)
    mapping = CommentedMap(
        {_plain(k): _commented(x, (*path, k), comments) for k, x in value.items()}
    )
    if len(path) > 2:
        mapping.fa.set_flow_style()
    for key in value:
        if comment := comments.get((*path, key)):
            mapping.yaml_set_comment_before_after_key(key, comment, indent=2 * len(path))
    return mapping


def _plain(value: Any) -> Any:
    """Quote a text that YAML 1.1, which PyYAML reads, would take for something else."""
    is_text = isinstance(value, str)
    is_misread = is_text and not _OLD_YAML.resolve(
        ScalarNode, value, (True, False)
    ).suffix.endswith("str")
    return SingleQuotedScalarString(value) if is_misread else value
