import base64
import csv
import gzip
import io
import json
import ntpath
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from isvqa_hf import IsvqaError, load_annotations
from isvqa_hf.data.dataset import examples_of, to_dataset
from isvqa_hf.data.photo_paths import photos_at
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables import writer
from isvqa_hf.kinds import Kind
from isvqa_hf.metrics import credits
from isvqa_hf.records import Example
from isvqa_hf.utils.files import read_json

CLEAN = 'image,question,answer\na.jpg,"what, exactly?",None\nsub/b.jpg,how many?,02\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        raw = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(raw)
        return read_examples(tmp_path / name, **options)

    return read


def test_clean_table(read, tmp_path):
    first, second = read(CLEAN)
    assert (first.question_id, first.question, first.answers) == ("0", "what, exactly?", ("None",))
    assert (second.images, second.answers) == ((str(tmp_path / "sub" / "b.jpg"),), ("02",))
    assert second.source == f"{tmp_path / 'data.csv'}, row 3"
    assert examples_of(load_annotations(tmp_path / "data.csv")) == [first, second]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Image; Question ;ANSWER\na.jpg;what, exactly?;None\nsub\\b.jpg;how many?;02",
        "image\tquestion\tanswer\na.jpg\twhat, exactly?\tNone\nsub/b.jpg\thow many?\t02\n",
        "Question\nSurvey, 2026\n\n" + CLEAN.replace("\nsub", "\n,,\n\nsub"),
        "sep=,\n" + CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\nsub", "\nimage,question,answer\nsub"),
        ',image,question,answer\n0, a.jpg, "what, exactly?", None\n1,sub/b.jpg,how many?,02\n',
    ],
)
def test_tables_as_people_save_them(read, content):
    def plain(examples):
        return [replace(example, source="") for example in examples]

    assert plain(read(content)) == plain(read(CLEAN))


def test_every_way_to_name_a_set(read, tmp_path):
    (tmp_path / "set").mkdir()
    for name in ("10.jpg", "2.JPG", "notes.txt", "._2.JPG"):
        (tmp_path / "set" / name).touch()
    expected = (str(tmp_path / "set" / "2.JPG"), str(tmp_path / "set" / "10.jpg"))
    for table in (
        "images,question\nset/2.JPG | set/10.jpg,q",
        "images,question\nset,q",
        "images,question\n\"['set/2.JPG', 'set/10.jpg']\",q",
        "image_10,image 2,question\nset/10.jpg,set/2.JPG,q",
    ):
        assert read(table)[0].images == expected


def test_missing_camera_keeps_its_slot(read):
    [example] = read("image_1,image_2,image_3,question\na.jpg,,c.jpg,q", image_root="/photos")
    assert example.images == ("/photos/a.jpg", None, "/photos/c.jpg")


def test_optional_columns(read):
    [example] = read("image,question,answers,Question ID,question_type\na,q,x| y |NA,007,How Many")
    assert (example.answers, example.question_id) == (("x", "y", "NA"), "007")
    assert example.question_type == "how many"


def test_a_spreadsheets_whole_numbers(read):
    [example] = read("question_id,image,question,answers\n7.0,a,q,3.0|2.5|10.00|v1.0")
    assert (example.question_id, example.answers) == ("7", ("3", "2.5", "10.00", "v1.0"))


_CELL = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).filter(str.strip)


@given(question=_CELL, answer=_CELL, separator=st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path_factory, question, answer, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [("image", "question", "answer"), ("a.jpg", question, answer)]
        csv.writer(file, delimiter=separator).writerows(rows)
    [example] = read_examples(path)
    assert (example.question, example.answers) == (question.strip(), (answer.strip(),))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("image,question,answer\n", "no rows"),
        ("image,query,answer\na,q,x", "no 'question' column, only 'image', 'query'"),
        ("view,question,answer\na,q,x", "no 'image' column"),
        ("image,question,answer,answers\na,q,x,y", "both 'answer' and 'answers'"),
        ("image,question,Question\na,q,x", "two columns are named"),
        ("image,question,answer\na,q,x\na,what, exactly,x", "row 3: there are more cells"),
        ('image,question,answer\na,"q,x\nb,q,y', "row 2: .* quotes"),
        ('image,question,answer\na.jpg,"q,x\nb.jpg,is it 12",y', "row 2: .* stray quote"),
        ('image,question,answer\na.jpg,q,"\nb.jpg,q,y\nc.jpg,q,"', "row 2: .* stray quote"),
        ("image,question,answer\na, ,x", "row 2: the question is blank"),
        ("image,question,answer\n,q,x", "row 2: no image"),
        ("image,question,answers\na,q,['x' 'y']", "row 2: .* no list"),
        ("image,question,question_id\na,q,", "row 2: question_id is blank"),
        ("image,question\na,é".encode("cp1252"), "line 2: not UTF-8"),
        pytest.param("image,question\na," + "q" * 100_001, "limit is 100,000", id="long"),
        ("image,question\n" + "|".join("a" * 65) + ",q", "row 2: .* limit is 64"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_tables_name_file_row_and_cause(read, content, message):
    with pytest.raises(IsvqaError, match=rf"data\.csv.*{message}"):
        read(content)


@pytest.fixture
def vqa(tmp_path):
    questions = [{"question_id": 10 + n, "image_id": 9, "question": f"q{n}"} for n in range(2)]
    annotations = [
        {
            "question_id": 10 + n,
            "question_type": "is the",
            "multiple_choice_answer": f"a{n}",
            "answers": [{"answer": f"a{n}", "answer_id": person} for person in range(10)],
        }
        for n in (1, 0)
    ]

    def write(questions=questions, annotations=annotations):
        first, second = tmp_path / "one.json", tmp_path / "two.json.gz"
        first.write_text(json.dumps({"data_subtype": "val2014", "questions": questions}))
        second.write_bytes(gzip.compress(json.dumps({"annotations": annotations}).encode()))
        return [first, second]

    write.questions, write.annotations = questions, annotations
    return write


def test_vqa_files_join_by_id_in_either_order(vqa, tmp_path):
    examples = read_examples(vqa())
    assert examples == read_examples(vqa()[::-1])
    assert [(e.question_id, e.question, e.consensus) for e in examples] == [
        ("10", "q0", "a0"),
        ("11", "q1", "a1"),
    ]
    assert examples[0].images == (str(tmp_path / "COCO_val2014_000000000009.jpg"),)
    assert read_examples(vqa()[0])[0].answers == ()


def test_vqa_photos_are_found_in_their_split_folder(vqa, tmp_path):
    photo = tmp_path / "coco" / "val2014" / "COCO_val2014_000000000009.jpg"
    photo.parent.mkdir(parents=True)
    photo.touch()
    assert read_examples(vqa(), tmp_path / "coco")[0].images == (str(photo),)


def test_vqa_files_of_different_splits_are_refused(vqa):
    with pytest.raises(IsvqaError, match="record 1: question 10 is not in"):
        read_examples(vqa(annotations=vqa.annotations[:1]))
    with pytest.raises(IsvqaError, match="question 11 is not in"):
        read_examples(vqa(questions=vqa.questions[:1]))
    with pytest.raises(IsvqaError, match="one questions file"):
        read_examples(vqa()[1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"data": [', "not valid JSON"),
        ('{"rows": []}', "there are no records"),
        ('{"data": []}', "empty"),
        (
            '{"data": [{"question_id": 1, "question_str": "q"}]}',
            "record 1: there is no 'image_names'",
        ),
        (
            '{"data": [{"question_id": null, "question_str": "q"}]}',
            "record 1: 'question_id' holds None",
        ),
        ("[" * 100_000, "deeper than 64"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json(read, content, message):
    with pytest.raises(IsvqaError, match=message):
        read(content, "data.json")


def test_truncated_gzip(read):
    with pytest.raises(IsvqaError, match="cannot be read"):
        read(gzip.compress(b'{"data": []}' * 50)[:-12], "data.json.gz")


def test_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr("isvqa_hf.utils.files.MAX_FILE_BYTES", 1000)
    with pytest.raises(IsvqaError, match="over 1,000 bytes"):
        read(gzip.compress(b" " * 1001), "data.json.gz")


def test_brackets_inside_strings_are_not_nesting(tmp_path):
    content = ["\\", '"' + "[" * 100]
    for _ in range(63):
        content = [content]
    (tmp_path / "deep.json").write_text(json.dumps(content))
    assert read_json(tmp_path / "deep.json") == content


def test_vqa_cp_is_bare_lists_whose_annotations_name_the_coco_split(vqa, tmp_path):
    annotations = [record | {"coco_split": "val2014"} for record in vqa.annotations]
    for name, records in {"q.json": vqa.questions, "a.json": annotations}.items():
        (tmp_path / name).write_text(json.dumps(records))
    examples = read_examples([tmp_path / "a.json", tmp_path / "q.json"])
    assert [e.images for e in examples] == [e.images for e in read_examples(vqa())]
    assert examples[1].answers == ("a1",) * 10


def test_vqa_v1_multiple_choice_questions_read_as_open_ones(vqa):
    choices = [record | {"multiple_choices": ["a0", "a1"]} for record in vqa.questions]
    assert read_examples(vqa(questions=choices)) == read_examples(vqa())


@pytest.mark.parametrize(
    "label",
    [{"net": 1, "mesh": 0.3, "Fence": 0.9}, {"2": 0.6}, {"a": 0.5, "b": 1.0}, {"x": 2 / 3}, {}],
    ids=str,
)
def test_lxmerts_soft_scores_are_earned_exactly(read, label, tmp_path):
    record = {"question_id": 5, "img_id": "COCO_val2014_000000000009", "sent": "What?"}
    asked, unanswered = read(json.dumps([record | {"label": label}, record]), "minival.json")
    assert asked.images == (str(tmp_path / "COCO_val2014_000000000009.jpg"),)
    assert unanswered.answers == ()
    earned = credits([*label, "other"], [asked] * (len(label) + 1))
    assert earned == pytest.approx([*label.values(), 0])


def test_a_soft_score_that_no_rule_gives_is_refused(read):
    with pytest.raises(IsvqaError, match="record 1: 'label'"):
        read('[{"question_id": 5, "img_id": "a", "sent": "q", "label": {"x": 0.45}}]', "d.json")


def names(example):
    return [path and os.path.basename(path) for path in example.images]


def touch(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


def test_a_cell_of_several_lines_is_no_stray_quote(read):
    [example] = read('image,question,answer\na.jpg,"Which, then?\nred, green, blue",red')
    assert example.question == "Which, then?\nred, green, blue"


@pytest.mark.parametrize("header", ["Photo(s)", "Image(s)", "Photos", "picture", "image_path"])
@pytest.mark.parametrize("cell", ["a.jpg, b.HEIC", "a.jpg;b.HEIC;", "a.jpg\nb.HEIC"])
def test_other_headers_and_separators_for_photos(read, header, cell):
    assert names(read(f'{header},question\n"{cell}",q')[0]) == ["a.jpg", "b.HEIC"]


def test_a_comma_may_be_part_of_a_name_or_mark_a_missing_camera(read, tmp_path):
    touch(tmp_path, "a.jpg, b.jpg")
    found = read('image,question\n"a.jpg, b.jpg",q\n"hall, left.jpg",q\na.jpg;;c.jpg,q')
    assert list(map(names, found)) == [
        ["a.jpg, b.jpg"],
        ["hall, left.jpg"],
        ["a.jpg", None, "c.jpg"],
    ]


def test_photos_named_by_a_bare_id(read, tmp_path):
    files = ["ab1.PNG", "COCO_val2014_000000000042.jpg", "000000000007.jpg", "3.jpg", "03.jpg"]
    touch(tmp_path, *files, "x.jpg", "x.png")
    found = read("image_id,question\nab1,q\n42,q\n7,q\n3,q\n03,q")
    assert [names(example) for example in found] == [[name] for name in files]
    with pytest.raises(IsvqaError, match=r"row 2: .* may be x\.jpg or x\.png"):
        read("image,question\nx,q")


def test_a_folder_drops_no_camera_and_counts_no_shot_twice(tmp_path):
    cameras = ["1.jpg", "2.HEIC", "3.avif", "4.jfif", "5.heif", "6.dng", "7", "10.png"]
    touch(tmp_path, *cameras, "1.heic", "2.dng", "2.mov", "Thumbs.db", "sub/a.jpg")
    Image.new("RGB", (2, 2)).save(tmp_path / "7", "JPEG")
    assert photos_at(str(tmp_path)) == [str(tmp_path / name) for name in cameras]


def test_photos_held_as_base64(read):
    Image.effect_noise((450, 450), 99).save(buffer := io.BytesIO(), "PNG")
    photo = base64.b64encode(buffer.getvalue()).decode()
    assert len(photo) > 2**17  # The csv module's usual limit.
    cells = ["9", f"data:image/png;base64,{photo}", str([photo, photo]), photo]
    rows = [f"{index}\t{cell}\tq" for index, cell in enumerate(cells, start=6)]
    found = read("\n".join(["index\timage\tquestion", *rows]), "d.tsv")
    assert [len(example.images) for example in found] == [1, 1, 2, 1]
    [path] = {path for example in found for path in example.images}
    assert Path(path).read_bytes() == buffer.getvalue()


def test_a_printed_list_of_text_is_several_answers(read):
    found = read("image\tquestion\tanswer\na\tq\t['7', 'seven']\na\tq\t[1, 2]\na\tq\ta|b", "d.tsv")
    assert [example.answers for example in found] == [("7", "seven"), ("[1, 2]",), ("a|b",)]


ROWS = [{"question_id": f"q{n}", "image": "a.jpg", "question": "q", "answer": n} for n in (1, 2)]
BY_ID = {f"q{n}": {"imageId": "a.jpg", "question": "q", "answer": n} for n in (1, 2)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.json", "\r\n".join(map(json.dumps, ROWS))),
        ("list.jsonl", json.dumps(ROWS, indent=1)),
        ("by_id.json", json.dumps(BY_ID, indent=1)),
        ("data_by_id.json", json.dumps({"version": 1, "data": BY_ID})),
        ("wrapped.json", json.dumps({"version": 1, "rows": ROWS})),
    ],
    ids=lambda value: value[:15],
)
def test_every_shape_of_json(read, name, content):
    found = [(e.question_id, names(e), e.answers) for e in read(content, name)]
    assert found == [("q1", ["a.jpg"], ("1",)), ("q2", ["a.jpg"], ("2",))]


def turns(role, content, speakers, said):
    return [{role: speakers[n % 2], content: words} for n, words in enumerate(said)]


SAID = ["<image>\n<image>What colour?", "red", "How many?", "2"]
PARTS = [[{"type": "text", "text": text, "index": None}] for text in ["What colour?", *SAID[1:]]]
PHOTOS = ["a.jpg", "b.jpg"]
INLINE = [{"type": "image", "image": "a.jpg"}, {"type": "image_url", "image_url": {"url": "b.jpg"}}]
ROLES = "role", "content", ("user", "assistant")


@pytest.mark.parametrize(
    "record",
    [
        {"image": PHOTOS, "conversations": turns("from", "value", ("human", "gpt"), SAID)},
        {"images": PHOTOS, "messages": [{"role": "system", "content": "x"}, *turns(*ROLES, SAID)]},
        {"images": PHOTOS, "messages": turns(*ROLES, [[{"type": "image"}, *PARTS[0]], *PARTS[1:]])},
        {"messages": turns(*ROLES, [INLINE + PARTS[0], *PARTS[1:]])},
        {
            "images": PHOTOS,
            "prompt": turns(*ROLES, PARTS)[:3],
            "completion": turns(*ROLES, PARTS)[3:],
        },
        {"images": PHOTOS, "texts": [{"user": SAID[n], "assistant": SAID[n + 1]} for n in (0, 2)]},
    ],
)
def test_chats_give_one_question_a_turn(read, record):
    found = read(json.dumps([record | {"id": "s"}]), "chat.json")
    assert [(e.question_id, e.question, e.answers, names(e)) for e in found] == [
        ("s", "What colour?", ("red",), PHOTOS),
        ("s-2", "How many?", ("2",), PHOTOS),
    ]


def test_a_chat_without_a_question_is_a_bad_row(read):
    with pytest.raises(IsvqaError, match=r"record 1: .* no user's question"):
        read('[{"image": "a.jpg", "messages": "hello"}]', "chat.json")


def test_only_vqas_own_files_get_its_scorer(vqa, read, tmp_path):
    assert {example.accuracy_rule for example in read_examples(vqa())} == {"official"}
    touch(tmp_path, "00aa.jpg")
    record = {"question_id": 5, "image_id": "00aa", "question": "q", "answers": ["x"] * 10}
    [example] = read(json.dumps({"data": [record]}), "textvqa.json")
    assert (example.accuracy_rule, names(example)) == (None, ["00aa.jpg"])
    assert read(json.dumps([record | {"image_id": 9}]), "own.json")[0].accuracy_rule is None


def test_several_files_keep_their_ids_apart(vqa, tmp_path):
    tables = {"a.csv": CLEAN, "sub/b.csv": CLEAN, "c.csv": "question_id,image,question\n1,a,q"}
    (tmp_path / "sub").mkdir()
    for name, content in tables.items():
        (tmp_path / name).write_text(content)
    a, b, c = (tmp_path / name for name in tables)
    found = read_examples([a, *vqa(), b])
    assert [example.question_id for example in found] == ["0", "1", "2", "3", "10", "11"]
    assert found[2].images == (str(tmp_path / "sub" / "a.jpg"),)
    assert [example.question_id for example in read_examples([a, c])] == ["1:0", "1:1", "2:1"]


def test_a_photo_on_another_windows_drive_keeps_its_whole_path(tmp_path, monkeypatch):
    windows = SimpleNamespace(
        relpath=lambda path, _: ntpath.relpath(path, "C:\\out"), abspath=ntpath.abspath
    )
    monkeypatch.setattr(writer, "os", SimpleNamespace(path=windows))
    writer.write_json_lines(tmp_path / "t.jsonl", [Example("0", "q", ("D:\\a.jpg", "C:\\b.jpg"))])
    assert read_json(tmp_path / "t.jsonl")["images"] == ["D:\\a.jpg", "..\\b.jpg"]


def test_real_isvqa_records(shared_data):
    first, second = read_examples(shared_data / "isvqa" / "example_records.json", "/nuscenes")
    assert (first.question_id, first.question) == ("25960", "what color is the curb")
    assert len(first.images) == 6
    assert first.images[0].startswith("/nuscenes/CAM_FRONT_LEFT/")
    assert first.images[0].endswith("1538448754504844.jpg")
    assert (second.answers, second.accuracy_rule) == (("five", "<unk>", "four", "five"), "isvqa")


def test_real_vqa_sample(shared_data):
    examples = read_examples(sorted((shared_data / "formats" / "vqa").glob("v2_*.json")))
    assert [len(example.answers) for example in examples] == [10] * 5
    assert examples[0].images[0].endswith("COCO_train2014_000000458752.jpg")


def test_real_daquar(shared_data):
    examples = read_examples(shared_data / "daquar" / "train.csv")
    assert (len(examples), len({example.images for example in examples})) == (6795, 794)
    assert examples[2].answers == ("book, scissor, papers, tape_dispenser",)


@pytest.mark.parametrize("form", ["path", "bytes", "image"])
def test_a_plain_dataset_becomes_examples(form, tmp_path):
    paths = [tmp_path / "red.png", tmp_path / "blue.png"]
    for path in paths:
        Image.new("RGB", (4, 4), path.stem).save(path)
    give = {"path": str, "bytes": Path.read_bytes, "image": lambda path: Image.open(path).copy()}
    row = {"images": [give[form](path) for path in paths], "question": "How many?", "answer": 2}
    [example] = examples_of(Dataset.from_list([row | {"group": 7}]))
    assert (example.question, example.answers) == ("How many?", ("2",))
    assert [Image.open(p).getpixel((0, 0)) for p in example.images] == [(255, 0, 0), (0, 0, 255)]


def test_examples_survive_a_dataset_that_is_reordered_and_extended():
    kinds = [None, Kind("list", ("a", "b")), Kind("amount", unit="g")]
    examples = [
        Example(str(n), "Q?", ("a.jpg", None), ("02",), kind=kind, group=f"plant {n}")
        for n, kind in enumerate(kinds)
    ]
    dataset = to_dataset(examples).add_column("extra", [1, 2, 3]).select([2, 0, 1])
    assert examples_of(dataset.with_format("numpy")) == [examples[2], *examples[:2]]
    assert read_examples(examples) == examples
