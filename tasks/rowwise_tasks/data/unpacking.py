"""Turns a source's bytes into what a reader takes: uncompressed and, if it is text, in UTF-8."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO
from zipfile import ZipFile

import webencodings
from fsspec.compression import compr

from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import Format


def uncompressed(name: str, file: BinaryIO, compression: str) -> tuple[Any, str]:
    """Return a file's uncompressed content as a file, and for a zip the name of its member."""
    if compression != "zip":
        return compr[None if compression == "none" else compression](file, mode="rb"), ""
    # fsspec would take the first member, and say nothing of the rest.
    archive = ZipFile(file)
    members = [
        x for x in archive.namelist() if not x.endswith(("/", ".DS_Store")) and "__MACOSX" not in x
    ]
    if len(members) != 1:
        listed = ", ".join(members[:10])
        raise BadFile(f"{name} holds {len(members)} files ({listed}). Unzip it, and name the data.")
    return archive.open(members[0]), members[0]


def as_utf8(pieces: Iterable[bytes], encoding: str) -> tuple[Iterator[bytes], str]:
    """Convert text to UTF-8, and return it with the encoding that it was read in.

    A byte-order mark overrides `encoding`. Bytes that are invalid in the encoding are passed on, so
    that the reader can name their line.
    """
    if encoding.startswith("utf-32"):  # Its mark would be taken for that of UTF-16.
        texts = codecs.iterdecode(pieces, encoding)
    else:
        given = webencodings.Encoding(encoding, codecs.lookup(encoding))
        texts, used = webencodings.iter_decode(pieces, given, "surrogateescape")
        encoding = used.name
    return (text.encode(errors="surrogateescape") for text in texts), encoding


def not_text(name: str, form: Format, line: int | None = None) -> BadFile:
    """Return the error for a file that is not text in its format's encoding."""
    where = f", line {line}," if line else ""
    return BadFile(
        f"{name}{where} is not {form.encoding} text. If it has another encoding, set "
        "data.format.encoding, for example to 'cp1252' for a spreadsheet's CSV, or to 'utf-16-le'. "
        "If it is compressed, Parquet or a workbook, end its name in .gz, .zip, .parquet or .xlsx, "
        "or set data.format.compression or type."
    )
