import datetime
import sys
import zipfile

import openpyxl
import pytest

from llmbay_batch import BatchError, complete_file


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def run(kernel, book, replace=None, **options):
    """`replace` edits the sheet's XML, to make it as other programs write it."""
    book.save("draft.xlsx")
    with (
        zipfile.ZipFile("draft.xlsx") as draft,
        zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as edited,
    ):
        for name in draft.namelist():
            content = draft.read(name).decode()
            if replace and name.endswith("sheet1.xml"):
                assert replace[0] in content
                content = content.replace(*replace)
            edited.writestr(name, content)
    return complete_file(kernel, "a.xlsx", "out.jsonl", **options)


def test_a_sheet_is_read_under_its_title_whatever_size_it_declares(kernel, model):
    rows = [["Export"], [], [None, "Prompt ", "max_tokens"], [None, "a_x000D_\nb", 50], [], [3, 7]]
    run(kernel, workbook(A=rows), replace=('ref="A1:C6"', 'ref="A1:A1"'))
    sent = [(request.messages[0].text, request.params.max_tokens) for request in model.requests]
    assert sent == [("a\nb", 50), ("7", None)]


def test_cells_become_the_text_that_they_stand_for(kernel, asked):
    cells = [
        (0.1 + 0.2, "General", "0.3"),
        (0.07, "0%", "7%"),
        (501, "00000", "00501"),
        (1234.5, "#,##0.00", "1234.5"),
        (True, "General", "TRUE"),
        (datetime.date(2026, 3, 1), "d/m/yy", "2026-03-01"),
        (datetime.datetime(2026, 3, 1, 9, 30), "d/m/yy h:mm", "2026-03-01 09:30:00"),
    ]
    book = workbook(A=[["prompt"]])
    for number, (value, number_format, _) in enumerate(cells, 2):
        book["A"].cell(number, 1, value).number_format = number_format
    run(kernel, book)
    assert asked() == [text for *_, text in cells]


def test_a_formula_gives_its_saved_value_and_is_never_a_blank(kernel, asked):
    book = workbook(A=[["a", "b"], ["x"], ["y", "=1+1"]])
    book["A"]["B2"].number_format = "0.0"  # a blank that is stored
    with pytest.raises(BatchError, match=r"^a.xlsx, row 3: the formula in B3 has no saved value"):
        run(kernel, book, template="{a}{b}")
    run(kernel, book, replace=("</f>", "</f><v>2</v>"), template="{a}{b}")
    assert asked() == ["x", "y2"]


def test_the_sheet_is_the_visible_one_that_fits_or_the_one_named(kernel, asked):
    book = workbook(Notes=[["Read me"]], A=[["prompt"], ["a"]], B=[["prompt"], ["a"], ["b"]])
    with pytest.raises(BatchError, match=r"\['A', 'B'\].*--sheet"):
        run(kernel, book)
    with pytest.raises(BatchError, match=r"no sheet 'C'.*'Notes'"):
        run(kernel, book, sheet="C")
    book["B"].sheet_state = "hidden"
    run(kernel, book)
    assert asked() == ["a"]
    run(kernel, book, sheet="B")
    assert asked() == ["b"]


@pytest.mark.parametrize(
    ("rows", "replace", "complaint"),
    [
        ([["text"], ["a"]], None, "expected a header with a prompt column"),
        ([["prompt"], ["a", "b"]], None, "row 2: 'b' is in a column with no heading"),
        ([["prompt"], ["a"]], ("</sheetData>", ""), "cannot be read as an .xlsx"),
        ([["prompt"], ["a"]], ("<worksheet", '<!DOCTYPE a [<!ENTITY b "c">]><worksheet'), "Entit"),
    ],
)
def test_a_bad_sheet_is_explained(kernel, asked, rows, replace, complaint):
    with pytest.raises(BatchError, match=complaint):
        run(kernel, workbook(A=rows), replace)
    assert asked() == []


@pytest.mark.parametrize(("filler", "count"), [(" ", 33 * 2**20), ("<c/>", 2**20)])
def test_a_workbook_bomb_is_refused(kernel, filler, count):
    padding = ("</row></sheetData>", f"{filler * count}</row></sheetData>")
    with pytest.raises(BatchError, match="over 32 MiB and over 200 times its size"):
        run(kernel, workbook(A=[["prompt"], ["a"]]), padding)


def test_without_the_extra_the_error_names_it(kernel, monkeypatch):
    workbook(A=[["prompt"], ["a"]]).save("a.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(BatchError, match=r"\.\[xlsx\]"):
        complete_file(kernel, "a.xlsx", "out.jsonl")
