"""Small files in the layouts that the field uses, from ../shared/cases, with their right values."""

import shlex
import shutil
import sys

import pytest
from conftest import ROOT

CASES = ROOT.parent / "shared" / "cases"
SCORE = "score --data data.jsonl --predictions replies.jsonl"
RIGHT = {"accuracy": 100}
ROWS = [
    ("options-differ-in-case", SCORE, {"accuracy": 25}),
    ("long-question", SCORE, RIGHT),
    ("options-in-question", SCORE.replace("data.jsonl", "data.json"), RIGHT),
    (
        "photo-per-turn",
        "predict system.py:newest --data chats.jsonl --output answers.csv;"
        "score --data chats.jsonl --predictions answers.csv",
        RIGHT,
    ),
    ("coco-masks-as-crowds", "extract --boxes instances.json --region_store s", {"added": 2}),
    (
        "yolo-polygons",
        "extract --boxes labels --objects_vocab data.yaml --region_store s",
        {"added": 2},
    ),
    (
        "multi-page-tiff",
        "predict system.py:any_red --data data.csv --output answers.csv;"
        "score --data data.csv --predictions answers.csv",
        RIGHT,
    ),
    ("label-studio-choices", "score --data export.csv --predictions replies.csv", RIGHT),
    ("label-studio-paths", "check export.csv --image_root .", {"photos": 2, "problems": []}),
    (
        "survey-export",
        'check export.csv --columns "image=Photo of the pump" --image_root attachments',
        {"photos": 3, "questions": 6},
    ),
    ("wide-headers", "check checklist.csv --no_photos", {"answers": {"yes": 1, "no": 1}}),
    ("wide-headers", "check full_width.csv --no_photos", {"questions": 12}),
]


@pytest.mark.skipif(not CASES.is_dir(), reason="the cases are not in ../shared/cases")
@pytest.mark.parametrize(("folder", "commands", "right"), ROWS)
def test_each_case_gives_its_right_value(folder, commands, right, isvqa, monkeypatch, tmp_path):
    monkeypatch.chdir(
        shutil.copytree(CASES / folder, tmp_path / folder, copy_function=shutil.copyfile)
    )
    (tmp_path / folder).chmod(0o755)
    *_, found = (isvqa(*shlex.split(command), "--json").json for command in commands.split(";"))
    sys.modules.pop("system", None)
    assert {name: found[name] for name in right} == right
