"""Delimited text and workbooks, as people save them."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import mixsift as ms
from mixsift.data.checks import check_column
from mixsift.data.examples import EXAMPLES

CLEAN = "site,dose,n\nGenève,1.5,3\nZürich,-2.25,\nBern,1200.5,12\nGenève,0.125,7\n"
EXPECTED = pd.DataFrame(
    {"site": ["Genève", "Zürich", "Bern", "Genève"], "dose": [1.5, -2.25, 1200.5, 0.125], "n": [3, np.nan, 12, 7]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ms.read(tmp_path / name, **options)

    return read


RESAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "points between thousands": EUROPEAN.replace("1200,5", "1.200,5"),
    "commas between thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces": CLEAN.replace(",\n", ",NA\n").replace(",", "   "),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "title": "Trial 7, wave 2, final\n\n" + CLEAN,
    "title from a spreadsheet": "Trial 7;;\nYear;2024;\n;;\n" + EUROPEAN,
    "delimiter hint": "sep=;\n" + EUROPEAN,
    "units": CLEAN.replace("n\n", "n\ntown,mg,count\n", 1),
    "units with dashes": CLEAN.replace("n\n", "n\n-,mg,-\n", 1),
    "decomposed accents": CLEAN.replace("è", "e\u0300", 1),
    "empty rows": CLEAN.replace("3\n", "3\n\n,,\n") + ",,\n",
    "padding": CLEAN.replace(",", " , ").replace("Bern", "\xa0Bern"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "dot": CLEAN.replace(",\n", ",.\n"),
    "total and footnote": CLEAN + "Total,1199.875,22\n\nSource: the clinic\n",
    "repeated header": CLEAN.replace("Bern", "site,dose,n\nBern"),
    "typeset minus": CLEAN.replace("-", "−"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "write.csv": "".join(f'"{row or ""}",{line}\n' for row, line in enumerate(CLEAN.splitlines())),
    "write.table": "".join(f'"{row}",' * bool(row) + f"{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_file_reads_as_the_clean_one(read, name):
    pd.testing.assert_frame_equal(read(RESAVED[name]), EXPECTED)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_survive_a_european_spreadsheet(read, name):
    data = pd.read_csv(io.StringIO(ms.example(name).to_csv(index=False)))
    text = f"{name}\r\n\r\n" + data.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    found = read(text.encode("utf-16"))
    pd.testing.assert_frame_equal(found, data)
    for column in found:
        check_column(found[column])


def test_encodings(read):
    text = "城市,体重\n" + "北京,1.5\n上海,2.5\n" * 5
    assert read(text.encode("gb18030"))["城市"][1] == "上海"
    assert read("town,x\nŁódź,1\nKraków,2\n".encode("cp1250"), encoding="cp1250")["town"][0] == "Łódź"
    assert "cp1252" in read(CLEAN.encode("cp1252")).attrs["notes"][0]
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "data.csv.gz"), EXPECTED)


def test_skipped_lines_are_noted(read):
    assert read("A title\n" + CLEAN + "Total,1,2\n").attrs["notes"][0].endswith("lines 1, 7.")


@pytest.mark.parametrize("last", ["SD,no,5", "Ann Lee,no,", "Bo,,"])
def test_a_last_row_of_data_is_not_taken_for_a_note(read, last):
    assert len(read(f"name,smokes,age\nAl,yes,3\nCy,no,4\n{last}\n")) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,z\n"1,234",0.5\n987,1.5\n', [1234, 987]),
        ("x;z\n1,234;0,5\n987;1,5\n", [1.234, 987]),
        ("x;z\n1.234;0,5\n987;1,5\n", [1234, 987]),
        ("x;z\n1,234;1\n2,500;2\n", [1.234, 2.5]),
        ("x,z\n1.234,1\n987,2\n", [1.234, 987]),
        ('x,z\n"1,234",1\n"1,234,567",2\n', [1234, 1234567]),
    ],
)
def test_the_file_settles_its_decimal_mark(read, text, expected):
    assert read(text)["x"].tolist() == expected


@pytest.mark.parametrize("text", ['x,y\n"1,234",1\n987,2\n5,4\n', "x;y\n1,234;1\n987;2\n5;4\n"])
def test_an_unsettled_decimal_mark_is_refused_only_when_used(read, text):
    data = read(text)
    check_column(data["y"])
    with pytest.raises(ms.MixsiftError, match=r"'x' has '1,234' in row 1.*decimal="):
        check_column(data["x"])
    assert read(text, decimal=".")["x"][0] == 1234
    assert read(text, decimal=",")["x"][0] == 1.234


@pytest.mark.parametrize("codes", [["007", "7", "07"], ["90071992547409921", "90071992547409922", "1"]])
def test_codes_keep_every_digit(read, codes):
    data = read("id,y\n" + "".join(f"{code},1\n" for code in codes))
    assert data["id"].tolist() == codes
    check_column(data["id"], "group")
    with pytest.raises(ms.MixsiftError, match="code or a quantity"):
        check_column(data["id"])


def test_groups_that_are_one_number_are_not_merged_silently(read):
    text = "plot,y\n1.1,1\n1.2,2\n1.10,3\n"
    check_column(read(text)["plot"])
    with pytest.raises(ms.MixsiftError, match=r"1\.10"):
        check_column(read(text)["plot"], "group")
    assert read(text, factors=["plot"])["plot"].nunique() == 3


def test_na_among_initials(read):
    text = "region,y\nEU,1\nNA,2\nAS,3\n"
    with pytest.raises(ms.MixsiftError, match="keep_na"):
        check_column(read(text)["region"], "group")
    assert read(text, keep_na=True)["region"][1] == "NA"
    check_column(read(text, keep_na=True)["region"])
    assert read(text, keep_na=False)["region"].isna().sum() == 1
    assert read(text + "EU,NA\n")["region"].isna().sum() == 1
    assert read("pain,y\nNone,1\nNA,2\nmild,3\n")["pain"].isna().tolist() == [False, True, False]


def test_booleans_and_quoted_text(read):
    data = read('ok,said,y\nTRUE,"a, b",1\nfalse,"two\nlines",2\n,"""hm""",3\n')
    assert data["ok"].dropna().tolist() == [True, False]
    assert data["said"].tolist() == ["a, b", "two\nlines", '"hm"']


def test_twin_names_are_refused_only_when_used(read):
    data = read("y,x,z,z\n1.5,1,1,2\n2.5,2,3,4\n2.0,3,5,6\n4.5,4,1,1\n")
    assert ms.fit("y ~ x", data).nobs == 4
    with pytest.raises(ms.MixsiftError, match="2 columns called 'z'"):
        ms.fit("y ~ z", data)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("x,y\n", "a.csv", "no rows"),
        ("1,2\n3,4\n5,6\n", "a.csv", "no row of column names"),
        (CLEAN.replace("-2.25,", "-2,25,4"), "a.csv", "Line 3 has 4 values"),
        (CLEAN.replace("1200.5,", ""), "a.csv", "Line 4 has 2 values"),
        ('y,said\n1,a\n2,"b\n3,c\n4,d\n', "a.csv", "quote on line 3"),
        *[("not this format", f"a.{kind}", "damaged") for kind in ("xlsx", "parquet", "sav", "dta", "rds", "sas7bdat")],
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, name, message):
    with pytest.raises(ms.MixsiftError, match=message):
        read(content, name)


def test_the_header_can_be_named(read):
    assert list(read("town,2019,2020\nBern,1,2\nChur,3,4\n", header=1)) == ["town", "2019", "2020"]


def test_declarations(read):
    text = "arm,dose,pain,age\nb,10,mild,30\na,2,severe,-99\nc,10,none,41\n"
    data = read(
        text, factors="dose", references={"arm": "b"}, ordered={"pain": ["none", "mild", "severe"]}, missing=[-99]
    )
    assert list(data["dose"].cat.categories) == ["2", "10"]
    assert list(data["arm"].cat.categories) == ["b", "a", "c"]
    assert data["pain"].cat.ordered
    assert data["pain"].cat.codes.tolist() == [1, 2, 0]
    assert data["age"].isna().tolist() == [False, True, False]
    assert read(text, missing={"age": [30.0], "arm": "a"}).isna().sum().tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": {"pain": ["none", "mild"]}}, "leave out 'severe'"),
        ({"ordered": ["pain"]}, "lowest to highest"),
        ({"references": {"pain": "Mild"}}, "Did you mean 'mild'"),
        ({"factors": ["pian"]}, "Did you mean 'pain'"),
    ],
)
def test_a_wrong_declaration_is_refused(read, options, message):
    with pytest.raises(ms.MixsiftError, match=message):
        read("pain,y\nmild,1\nsevere,2\nnone,3\n", **options)


def test_declaring_a_factor_gives_text_no_order(read):
    data = read("pain,x\n" + "mild,1\nsevere,2\nnone,3\n" * 3, factors=["pain"])
    with pytest.raises(ms.MixsiftError, match="no declared order"):
        ms.fit("pain ~ x", data, "ordinal")


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("read me").write("A1", "The data are on the next sheet.")
        sheet = book.add_worksheet("data")
        sheet.merge_range("B1:E1", "Trial 7")
        for row, cells in enumerate([["site", "x", "typed", "id"], ["a", 1.234, "1,5", 1], ["", 5.0, "2,25", 2]], 2):
            sheet.write_row(row, 1, cells)
        sheet.write_row(5, 1, ["b", None, " 3 ", 3])
        sheet.write_formula(5, 2, "=1/0", None, "#DIV/0!")
        sheet.merge_range("B4:B5", "a")
    expected = pd.DataFrame({"site": list("aab"), "x": [1.234, 5, np.nan], "typed": [1.5, 2.25, 3], "id": [1, 2, 3]})
    pd.testing.assert_frame_equal(ms.read(path), expected)
    pd.testing.assert_frame_equal(ms.read(path, decimal=","), expected)


def test_several_sheets_need_a_choice(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        EXPECTED.head(3).to_excel(book, sheet_name="pilot", index=False)
        EXPECTED.to_excel(book, sheet_name="main", index=False)
    with pytest.raises(ms.MixsiftError, match=r"'pilot'.*'main'.*sheet="):
        ms.read(path)
    for sheet in ("main", 2):
        pd.testing.assert_frame_equal(ms.read(path, sheet=sheet), EXPECTED)
