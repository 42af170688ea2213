import numpy as np
import pytest

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.numerals import parse_number
from hybrid_verifier.formats.tables import read_records, read_table


@pytest.fixture
def csv(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


def numbers(path):
    table = read_table(path)
    return table.numbers(range(table.width))


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-2,1250\n1.125,0,3\n",
        "\ufeff0.5,-2,1250\r\n1.125,0,3",
        "Run 7; by the lab\n\na,b,c\n0.5, -2, 1250\n,,\n1.125, 0, 3\n\n",
        "sep=;\na;b;c;\n0,5;-2;1.250;\n1,125;0;3;\n",
        '"0,5","−2","1250"\n"1,125","0","3"\n',
        '0.5,-2,"1,250"\n1.125,0,3\n',
        "# a b c\n5e-1  -2   1.25E+03\n1.125  0   3\n# 2 rows\n",
        "a,b,c\n-,(m),[s]\n0.5,-2,1250\n1.125,0,3\n",
        "Rate,100\nRun,7\na,b,c\n0.5,-2,1250\n1.125,False,3\n",
        "a;b;c\n0,5;-2;1 250,0\n1,125;0;3\nExported by the lab, 3 May\n",
        "a;b;c\n0.5;-2;1'250\n1.125;0;3\nSum;1.625;-2\n",
        "\t0.5\t-2\t1250\n\t1.125\t0\t3\n",
    ],
)
def test_the_ways_of_saving_a_table_agree(text, csv):
    assert numbers(csv(text)).tolist() == [[0.5, -2, 1250], [1.125, 0, 3]]


def test_a_row_that_counts_is_data_below_a_header(csv):
    assert numbers(csv("a,b,c\n0,1,2\n0.5,1,2\n")).tolist() == [[0, 1, 2], [0.5, 1, 2]]


def test_an_empty_cell_is_nan(csv):
    assert np.isnan(numbers(csv("1.5,,3\n4,5,\n"))).tolist() == [[0, 1, 0], [0, 0, 1]]
    assert np.isnan(numbers(csv("1.5,2,\n3,4\n5,6,7\n"))).sum(axis=0).tolist() == [0, 0, 2]
    assert np.isnan(numbers(csv('a\n1\n""\n2\n'))).tolist() == [[0], [1], [0]]
    assert read_table(csv("time,a\n12:00,\n12:01,1\n")).cells(1) == ["", "1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2,3\n4,5\n", "Line 2 .* has 2 values"),
        ("1.5,two,3\n4,5,6\n", "Line 1 .* holds 'two'"),
        ("1.5,2,3\n#N/A,5,6\n", "Line 2 .* holds '#N/A'"),
        ("1.5,2,3\n1_0,5,6\n", "holds '1_0'"),
        ("1,250;2\n3;4\n", "decimals or thousands"),
        ("0,5\n1,25\n", "two columns, or one with decimal commas"),
        ("0,1,2\n3,4,5\n", "header or data"),
        ("n/a\n1\n2\n", "Line 1 .* holds 'n/a'"),
        ('1,2\n"3,4\n5,6\n', "Line 2 .* quote is never closed"),
        ("a,b\n", "no rows of numbers"),
    ],
)
def test_a_table_that_is_ambiguous_or_wrong_is_explained(text, message, csv):
    with pytest.raises(InputError, match=message):
        numbers(csv(text))


@pytest.mark.parametrize("separator", ",;\t")
def test_records_are_found_below_a_title_whatever_the_headers_case(separator, csv):
    text = 'My list\n\n ID , Min-Margin ,note,\na, 0.5 ,"x|y",\n,,,\nb\n'.replace(",", separator)
    assert read_records(csv(text), ["id", "min_margin"]) == [
        (4, {"id": "a", "min_margin": "0.5", "note": "x|y"}),
        (6, {"id": "b", "min_margin": "", "note": ""}),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("id;radius\na;1\n", "utf-8", "no column eps:"),
        ("id,eps,EPS\na,1,2\n", "utf-8", "two columns named eps"),
        ("id,eps\na,0,5\n", "utf-8", "Line 2 .* more cells"),
        ('id,eps\n"a,1\nb,2\n', "utf-8", "not CSV"),
        ("id,eps\na,1\n", "utf-16", "CSV UTF-8"),
    ],
)
def test_a_list_that_cannot_be_read_is_explained(text, encoding, message, csv):
    with pytest.raises(InputError, match=message):
        read_records(csv(text, encoding), ["id", "eps"])


def test_a_lists_units_and_total_are_no_records(csv):
    text = "id,model,eps (g)\n,-,[g]\ntotal,m.pt,1\nb,m.pt,2\nTotal,,3\n"
    assert [row["id"] for _, row in read_records(csv(text), ["id", "eps"])] == ["total", "b"]


def test_a_lone_number_is_read_only_where_it_has_one_meaning():
    texts = ["0,005", " 1,5e-3", "1.234", "1,234.5", "1.234,5", "inf"]
    assert [parse_number(text) for text in texts] == [0.005, 0.0015, 1.234, 1234.5, 1234.5, np.inf]
    for text in ("1,234", "0.01,0.02", "1,2,3", "", "5%"):
        with pytest.raises(InputError):
            parse_number(text)
