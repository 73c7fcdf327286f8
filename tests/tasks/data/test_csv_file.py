import gzip

import pytest

from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.labels import Label
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sources import BadFile, File
from rowwise_tasks.spec.data import Format
from tests.tasks.data.reading import read_file

CLEAN = "user,age,rating,note\n007,1.5,4,a\n7,,3.5,b\n7e091613,NA,2,c\nNA,inf,1,d\nZoë,-2,0,e\n"
EXPECTED = {
    "id_0": ["007", "7", "7e091613", "NA", "Zoë"],
    "numeric_0": [1.5, None, None, None, -2],
    "label_0": [4, 3.5, 2, 1, 0],
}
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def run(content, binary=False, **form):
        columns = Columns(("user",), ("age",), (Label("rating", binary),))
        return read_file(tmp_path / "my.csv", content, columns, **form).rows

    return run


SAVED = {
    "clean": (CLEAN, {}),
    "bom": ("\ufeff" + CLEAN, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "no last newline": (CLEAN.strip(), {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "padded": (CLEAN.replace(",", " ,\u00a0 "), {}),
    "quoted": ('"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1], {}),
    "quoted and padded": ('"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1], {}),
    "blank rows": (CLEAN.replace("a\n", "a\n\n,,,\n  \n,\n") + "\n\n", {}),
    "title": ("Ratings, 2024\n\n" + CLEAN, {}),
    "capitals": (f"{HEADER.upper()}\n{BODY}", {}),
    "line in a cell": (CLEAN.replace(",a\n", ',"a\nb"\n').replace(",e\n", ',"e\nf"\n'), {}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {"decimal": ","}),
    "decimal commas, unannounced": (SEMICOLONS.replace(".", ","), {}),
    "marked utf-16": (CLEAN.encode("utf-16"), {}),
    "marked big-endian utf-16": (("\ufeff" + CLEAN).encode("utf-16-be"), {}),
    "a mark before the setting": (CLEAN.encode("utf-8-sig"), {"encoding": "cp1252"}),
    "utf-32": (CLEAN.encode("utf-32"), {"encoding": "utf-32"}),
    "header again": (CLEAN.replace("b\n", f'b\n\ufeff"User",age, rating,note\n{HEADER}\n'), {}),
    "a title with the label's name": ("rating,user,age\n" + CLEAN, {}),
    "quotes as text": (CLEAN.replace(",a\n", ',"a\n').replace(",d", ',d"'), {"quotes": False}),
    "rows in a cell": (CLEAN.replace(",a\n", ',"a\n1,2,3,b"\n'), {"quotes": True}),
    "prose in a cell": (CLEAN.replace(",a\n", ',"So\ngood, very, very, good"\n'), {}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    content, form = SAVED[way]
    assert read(content, **form) == EXPECTED


REFUSED = {
    "line 4, column 'age': 'old' is not a number": CLEAN.replace("3,NA", "3,old"),
    "line 6, column 'rating': .*not a blank": f'{HEADER}\n\n1,1,1,"a\nb"\n,,,\n2,2,,c\n',
    "line 3, column 'rating': '3,5' has a decimal comma, but '4.5' has a decimal point": (
        SEMICOLONS.replace("3.5", "3,5").replace(";4;", ";4.5;")
    ),
    "line 2: a stray quote .* 4 lines": CLEAN.replace(",a\n", ',"a\n').replace(",d", ',d"'),
    "line 3: a quote there runs on to line 5": CLEAN.replace("\n7,", '\n"7,').replace(",d", ',d"'),
    "line 3: a stray quote .* 2 lines": CLEAN.replace("\n7,,3.5,b\n7e091613,", '\n",1,3.5,b\n",'),
    "line 1: a quote opens there, and takes in all": f'"My ratings\n{CLEAN}',
    "line 3: the row is too long": CLEAN.replace(",b", "," + "b" * 2_400_000),
    "line 41: the row is too long": CLEAN + "1,2,3,x\n" * 34 + "1,2,3," + "b" * 2_400_000,
    "line 2: its first row looks like a total": f"{HEADER}\nSum,,10.5,\n{BODY}",
    "line 7, column 'rating'.*That row looks like a total": CLEAN + "Total,2,,\n",
    "has 20,001 columns": "user,age,rating" + ",x" * 19_998,
    "line 3: it has 5 cells, and the header has 4": CLEAN.replace("3.5", "3,5"),
    "line 3: a quote opens": CLEAN.replace(",b", ',"b'),
    "line 6, column 'user'.*data.format.encoding": CLEAN.encode("cp1252"),
    "set data.format.encoding, for example to .*'utf-16-le'": CLEAN.encode("utf-16-le"),
    "set data.format.compression": gzip.compress(CLEAN.encode(), mtime=0),
    "2 columns named 'user'": CLEAN.replace("note", "user"),
    "no column 'age', and no column 'rating', and no column 'user'.*add a header line": BODY,
    "looks like a total": CLEAN + "Total,,10.5,\n",
    "a header but no rows": HEADER,
    "is empty": "\n \n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_file_is_refused_with_the_cause(read, message):
    with pytest.raises(BadFile, match=f"my.csv.*{message}"):
        read(REFUSED[message])


def test_a_cell_may_not_contradict_the_decimal_mark_that_is_set(read):
    assert read("user;age;rating\n1;1.234;1\n", decimal=",")["numeric_0"] == [1234]
    for cell, mark in (("1.23", ","), ("1,23", ".")):
        with pytest.raises(BadFile, match=f"line 2.*'{cell}' has a .* data.format.decimal is"):
            read(f"user;age;rating\n1;{cell};1\n", decimal=mark)


def test_a_total_is_named_in_any_column_and_a_product_of_that_name_is_not(tmp_path):
    columns = Columns(("user",), ("age",), (Label("rating"),))
    found = read_file(tmp_path / "a.csv", CLEAN + ",,10.5,Total\n,,2.1,Average\n", columns)
    assert "line 7: it has 'Total'" in found.notes[0]
    assert not read_file(tmp_path / "a.csv", CLEAN + "x,1,10.5,Colgate Total\n", columns).notes


def test_a_subtotal_that_does_not_add_up_is_named_and_read(tmp_path):
    content = CLEAN.replace("b\n", "b\nSubtotal,,7.5,\n")
    found = read_file(tmp_path / "a.csv", content, Columns(("user",), (), (Label("rating"),)))
    assert len(found.rows["label_0"]) == 6 and "line 4: it has 'Subtotal'" in found.notes[0]


def test_a_bad_cell_far_into_a_file_has_its_line(read):
    with pytest.raises(BadFile, match="line 300002, column 'rating'"):
        read(f"{HEADER}\n" + "1,2,3,x\n" * 300_000 + "1,2,three,x\n")


def test_binary_labels_are_numbers_or_truths(read):
    start = "user,age,rating\n1,1,TRUE\n1,1,false\n1,1,1.0\n"
    assert read(start, binary=True)["label_0"] == [1, 0, 1]
    for wrong in ("2", "yes", "-1"):
        with pytest.raises(BadFile, match=f"line 5.*0, 1, true or false, not '{wrong}'"):
            read(f"{start}1,1,{wrong}\n", binary=True)


def test_a_reader_that_is_left_part_way_may_outlast_its_copy(tmp_path):
    (path := tmp_path / "my.csv").write_text(CLEAN)
    with opened(File(path.name, str(path)), Format(), ["user"]) as file:
        rows = file.raw([0])
        assert next(rows).rows == 5
    rows.close()
