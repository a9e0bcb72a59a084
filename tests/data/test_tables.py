"""Every kind of table gives the examples of the clean CSV file."""

import datetime
import json
import re
import zipfile
from dataclasses import replace

import datasets
import openpyxl
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from isvqa_hf import IsvqaError, load_annotations
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.sources import read_examples
from isvqa_hf.training.parsing import parse_arguments

HEADER = ["image", "question", "answer"]
ROWS = [
    ["a.jpg", "où?", "None"],
    ["sub/b.jpg|a.jpg", "how many?", "3"],
    ["a.jpg", "is it?", "true"],
]
TYPED = [ROWS[0], [*ROWS[1][:2], 3.0], [*ROWS[2][:2], True]]
CSV = "\n".join(",".join(row) for row in [HEADER, *ROWS])


def plain(examples):
    return [replace(example, source="") for example in examples]


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CSV, encoding="utf-8")
    return plain(read_examples(tmp_path / "clean.csv"))


def workbook(path, formats=(), merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in dict(formats).items():
            sheet[cell].number_format = number_format
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def test_workbook_with_a_title_gaps_typed_cells_and_other_sheets(clean, tmp_path):
    rows = [["Question"], [], [None, " IMAGE", "Question ", "Answer", "seen"], []]
    rows += [[None, *row, datetime.datetime(2026, 1, 2, 3), None, "a note"] for row in TYPED]
    examples = read_examples(workbook(tmp_path / "t.xlsx", notes=[["hello"]], data=rows))
    assert plain(examples) == clean
    assert examples[0].source.endswith("t.xlsx, row 5")


@pytest.mark.parametrize(
    ("value", "number_format", "answer"),
    [
        (2, "00", "02"),
        (0.5, "0%", "50%"),
        (50, '0"%"', "50%"),
        (12.5, "0.0\\%", "12.5%"),
        (50, "0_%", "50"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.time(9, 5), "h:mm", "9:05"),
        (datetime.date(2026, 1, 2), "yyyy-mm-dd", "2026-01-02"),
        (datetime.date(2026, 1, 2), "d-mmm", None),
        (0.75, "# ?/?", None),
        ("#N/A", "General", None),
    ],
)
def test_cells_read_as_typed_or_name_what_the_spreadsheet_did(
    value, number_format, answer, tmp_path
):
    path = workbook(tmp_path / "t.xlsx", {"C2": number_format}, s=[HEADER, ["a", "q", value]])
    if answer:
        assert read_examples(path)[0].answers == (answer,)
    else:
        with pytest.raises(IsvqaError, match=r"row 2: a cell (was turned|is the error)"):
            read_examples(path)


def test_merged_cells_belong_to_every_row_and_a_merged_header_to_every_column(tmp_path):
    rows = [["Photo(s)", None, "question", "answer"], ["a", "b", "q", "x"], ["c", None, "r", None]]
    rows += [[], ["d", None, "s", "y"]]
    path = workbook(tmp_path / "t.xlsx", merged=["A1:B1", "B2:B4", "D2:D3"], s=rows)
    assert [(e.images, e.answers) for e in read_examples(path, "/")] == [
        (("/a", "/b"), ("x",)),
        (("/c", "/b"), ("x",)),
        (("/d", None), ("y",)),
    ]
    with pytest.raises(IsvqaError, match="row 5: a cell is merged with the one to its left"):
        read_examples(workbook(path, merged=["A1:B1", "A5:B5"], s=rows))


@pytest.mark.parametrize(
    ("saved", "second"),
    [
        ("><f>A2</f><v/>", IsvqaError),
        ("><f>A2</f><v>0</v>", IsvqaError),
        (' t="str"><f>A2</f><v>b</v>', "/b"),
        (' t="str"><f>A2</f><v></v>', None),
    ],
)
def test_a_formula_gives_its_saved_value_or_an_error(saved, second, tmp_path):
    rows = [["image_1", "image_2", "question", "note"], ["a", "=A2", "q", "=1+1"]]
    with (
        zipfile.ZipFile(workbook(tmp_path / "new.xlsx", s=rows)) as source,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(
                name, re.sub("><f>A2</f>.*?(?=</c>)", saved, source.read(name).decode())
            )
    if second is IsvqaError:
        with pytest.raises(IsvqaError, match="row 2: a cell is a formula whose value was never"):
            read_examples(tmp_path / "t.xlsx")
    else:
        assert read_examples(tmp_path / "t.xlsx", "/")[0].images == ("/a", second)


def test_two_sheets_of_questions_need_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", train=[HEADER, *ROWS], test=[HEADER, ROWS[0]])
    with pytest.raises(IsvqaError, match=r"as in .*t\.xlsx:train"):
        read_examples(path)
    assert len(read_examples(f"{path}:Test")) == 1
    with pytest.raises(IsvqaError, match="no sheet 'dev'"):
        read_examples(f"{path}:dev")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.data.tables.xlsx.MAX_FILE_BYTES", 1000)
    with pytest.raises(IsvqaError, match="over 1,000 bytes"):
        read_examples(workbook(tmp_path / "t.xlsx", s=[HEADER]))


def test_xml_entities_in_a_workbook_are_never_expanded(tmp_path):
    good = workbook(tmp_path / "good.xlsx", s=[HEADER, *ROWS])
    with zipfile.ZipFile(good) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            entity = b'<!DOCTYPE x [<!ENTITY a "aaaa">]>' if "worksheets/" in name else b""
            target.writestr(name, entity + source.read(name))
    with pytest.raises(IsvqaError, match="cannot be read as a workbook"):
        read_examples(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl", "t.xls"])
def test_a_file_of_another_kind_gets_a_message(name, tmp_path):
    (tmp_path / name).write_text(CSV)
    with pytest.raises(IsvqaError, match=name):
        read_examples(tmp_path / name)


def test_json_lines_and_a_json_list(clean, tmp_path):
    records = [dict(zip(["Image", " question", "ANSWER"], row, strict=True)) for row in TYPED]
    records[1]["Image"] = ["sub\\b.jpg", "a.jpg"]
    (tmp_path / "t.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, records)), "utf-8")
    (tmp_path / "t.json").write_text(json.dumps(records))
    assert plain(read_examples(tmp_path / "t.jsonl")) == clean
    assert plain(read_examples(tmp_path / "t.json")) == clean


def test_parquet_with_lists_and_floats(clean, tmp_path):
    columns = {
        "question_id": [0.0, 1.0, 2.0],
        "images": [row[0].split("|") for row in ROWS],
        "question": [row[1] for row in ROWS],
        "answers": [[{"answer": row[2], "answer_id": 1}] for row in ROWS],
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    assert plain(read_examples(tmp_path / "t.parquet")) == clean


def test_the_number_of_questions_has_a_limit(clean, tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.data.reading.MAX_QUESTIONS", 2)
    with pytest.raises(IsvqaError, match="row 4: there are over 2 questions"):
        read_examples(tmp_path / "clean.csv")


@pytest.fixture
def dataset():
    red, blue = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (6, 2), "blue")
    features = datasets.Features(
        images=datasets.List(datasets.Image()),
        question=datasets.Value("string"),
        answer=datasets.ClassLabel(names=["02", "None"]),
    )
    columns = {"images": [[red, blue], [red]], "question": ["q", "r"], "answer": [1, 0]}
    return datasets.Dataset.from_dict(columns, features)


@pytest.mark.parametrize("form", ["object", "saved", "split", "parquet", "repository"])
def test_datasets_keep_photos_and_name_their_classes(form, dataset, tmp_path):
    source = tmp_path / "data"
    if form == "object":
        source = dataset.select([1, 0]).select([1, 0])
    elif form == "saved":
        dataset.save_to_disk(source)
    elif form == "split":
        datasets.DatasetDict(train=dataset.select([0]), test=dataset).save_to_disk(source)
        with pytest.raises(IsvqaError, match="has the splits train, test"):
            read_examples(source)
        assert len(read_examples(source, usual_split="train")) == 1
        source = f"{source}:test"
    else:  # The second is the layout of a dataset on the Hub.
        dataset.to_parquet(file := source / "data" / "train-00000-of-00001.parquet")
        source = file if form == "parquet" else source
    first, second = load_annotations(source)
    assert (first["answers"], second["answers"]) == (["None"], ["02"])
    assert [open_photo(path).getpixel((0, 0)) for path in first["images"]] == [
        (255, 0, 0),
        (0, 0, 255),
    ]
    assert second["images"] == first["images"][:1]


def test_a_hub_name_goes_to_datasets_and_a_mistyped_path_does_not(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(IsvqaError, match="cannot be loaded as a dataset"):
        read_examples("owner/name")
    with pytest.raises(IsvqaError, match="no such file"):
        read_examples("dta/train.csv")
    dataset.to_parquet(tmp_path / "copy" / "test.parquet")
    builder = datasets.load_dataset_builder("copy")
    monkeypatch.setattr(datasets, "load_dataset_builder", {"owner/name": builder}.get)
    monkeypatch.setattr(datasets, "get_dataset_config_names", {"owner/name": ["default"]}.get)
    assert read_examples("owner/name:test")[1].source == "owner/name:test, row 2"


def test_a_config_is_named_and_only_the_split_asked_for_is_prepared(dataset, tmp_path):
    folder = tmp_path / "data"
    chats = {"images": dataset["images"][:1], "texts": [[{"user": "q", "assistant": "None"}]]}
    datasets.Dataset.from_dict(chats).to_parquet(folder / "chats" / "train.parquet")
    dataset.to_parquet(folder / "rooms" / "test.parquet")
    (folder / "rooms" / "train.parquet").write_text("Preparing this would fail.")
    configs = [{"config_name": name, "data_dir": name} for name in ("chats", "rooms")]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")

    assert [e.answers for e in read_examples(f"{folder}:rooms:test")] == [("None",), ("02",)]
    [example] = read_examples(f"{folder}:chats")
    assert (example.answers, len(example.images)) == (("None",), 2)
    for part in ("", ":test", ":other:test"):
        with pytest.raises(IsvqaError, match="has the configs chats, rooms"):
            read_examples(f"{folder}{part}")
    with pytest.raises(IsvqaError, match=r"splits train, test\. .*data:rooms:train"):
        read_examples(f"{folder}:rooms")


def test_an_image_folders_answers_are_not_altered(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "metadata.csv").write_text("file_name,question,answer\na.jpg,q,02")
    [example] = read_examples(tmp_path)
    assert (example.images, example.answers) == ((str(tmp_path / "train" / "a.jpg"),), ("02",))


def test_a_folder_of_csv_files_is_not_left_to_datasets(clean, tmp_path):
    with pytest.raises(IsvqaError, match="Name the one file"):
        read_examples(tmp_path)


def test_other_column_names_and_named_cameras(tmp_path):
    (tmp_path / "t.csv").write_text("Back;Front;Left;Die Frage;A;B;answer\nb.jpg;f.jpg;;q;x;y;z")
    columns = ["images=front,left,back", "question=die frage", "answers=A,B"]
    [example] = read_examples(tmp_path / "t.csv", "/p", columns=columns)
    assert example.images == ("/p/f.jpg", None, "/p/b.jpg")
    assert (example.question, example.answers) == ("q", ("x", "y"))
    with pytest.raises(IsvqaError, match="no 'right' column"):
        read_examples(tmp_path / "t.csv", columns=[*columns, "images=front,right"])
    with pytest.raises(IsvqaError, match="Did you mean question"):
        read_examples(tmp_path / "t.csv", columns=["qestion=Die Frage"])


def test_a_recipe_maps_columns(tmp_path):
    (tmp_path / "r.yaml").write_text("columns:\n  question: Frage\n  images: [front, back]")
    data, *_ = parse_arguments([str(tmp_path / "r.yaml"), "--train_file", "t", "--output_dir", "o"])
    assert data.columns == ["question=Frage", "images=front,back"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused_with_the_remedy_or_read_on_request(encoding, clean, tmp_path):
    (tmp_path / "t.csv").write_text(CSV, encoding=encoding)
    with pytest.raises(IsvqaError, match=r"not UTF-8 text.*--encoding"):
        read_examples(tmp_path / "t.csv")
    assert plain(read_examples(tmp_path / "t.csv", encoding=encoding)) == clean
    with pytest.raises(IsvqaError, match="no text encoding 'zip'"):
        read_examples(tmp_path / "t.csv", encoding="zip")


def test_photo_names_in_another_letter_case_find_the_one_file_that_fits(tmp_path):
    (tmp_path / "Hall").mkdir()
    (tmp_path / "Hall" / "IMG_1.JPG").touch()
    (tmp_path / "t.csv").write_text("image,question\nhall\\img_1.jpg,q")
    assert (tmp_path / "Hall" / "IMG_1.JPG").samefile(
        read_examples(tmp_path / "t.csv")[0].images[0]
    )
