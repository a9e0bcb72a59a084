"""The snippets and commands that the docs show, run on small data with tiny pretrained models."""

import ast
import base64
import csv
import json
import re
import runpy
import shlex
import shutil
import sys
from argparse import SUPPRESS, ArgumentParser
from unittest.mock import patch

import numpy as np
import openpyxl
import pytest
from conftest import ROOT

from isvqa_hf.cli import _COMMANDS, _TRAINING_COMMANDS
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.losses import LOSSES
from isvqa_hf.modeling.settings import GROUPS
from isvqa_hf.vision.extractors import EXTRACTORS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(language, pages):
    return {
        f"{page.parent.name}/{page.name}-{number}": code
        for page in pages
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    }


SNIPPETS = {
    name: code
    for name, code in blocks("python", [*PAGES, *ROOT.glob("isvqa_hf/**/README.md")]).items()
    if not re.search('"(drivelm|nlvr|dataset.csv)', code)  # Others run these on real data.
}
COMMANDS = {
    name: [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
    for name, code in blocks("sh", PAGES).items()
}
# The tutorial's commands build on each other, and each is followed by its output.
SESSION = [code[2:].split("\n", 1) for code in blocks("console", [TUTORIAL]).values()]
COMMANDS["docs/tutorial.md"] = [shlex.split(command) for command, _ in SESSION]


@pytest.fixture(autouse=True)
def forget_plugins():
    """The docs' plug-ins register in this process, and other tests run over the registries."""
    with patch.dict(BACKBONES), patch.dict(LOSSES), patch.dict(EXTRACTORS), patch.dict(GROUPS):
        yield
    sys.modules.pop("isvqa_mean", None)


@pytest.fixture
def stand_ins(tiny_bert, tiny_dino, tiny_detr, tiny_vlm, tiny_blip):
    """A folder of a model's name is taken before the Hub."""
    return {
        "sentence-transformers/all-MiniLM-L6-v2": tiny_bert,
        "facebook/dinov2-small": tiny_dino,
        "facebook/dinov2-base": tiny_dino,
        "google/siglip-base-patch16-224": tiny_dino,
        "google/siglip2-base-patch16-224": tiny_dino,
        "facebook/detr-resnet-50": tiny_detr,
        "Salesforce/blip-vqa-base": tiny_blip,
        "HuggingFaceTB/SmolVLM-256M-Instruct": tiny_vlm,
    }


@pytest.fixture
def desk(trained, rooms, stand_ins, tmp_path, monkeypatch):
    """The current folder, with the files and models that the docs take for granted."""
    shutil.copytree(rooms, tmp_path, dirs_exist_ok=True)
    for name, folder in (stand_ins | {"examples": ROOT / "examples"}).items():
        shutil.copytree(folder, tmp_path / name)
    for name in ("rooms", "plain", "regularized", "blind"):
        shutil.copytree(trained, tmp_path / "runs" / name)
    copies = {"left.jpg": "0_0.png", "right.jpg": "0_1.png", "test.csv": "validation.csv"}
    for copy, original in (copies | {"questions.csv": "train.csv"}).items():
        shutil.copy(rooms / original, tmp_path / copy)
    (tmp_path / "photos").mkdir()
    for copy in ("photos/a.png", "photos/b.png"):
        shutil.copy(rooms / "0_0.png", tmp_path / copy)
    (tmp_path / "questions.txt").write_text("what color is the left wall?")
    header, row = "images,what?,status (what?)\n", "{0}_0.png,{1},confirmed\n".format
    for name, numbers in {"labels.csv": range(4), "labels_test.csv": range(4, 6)}.items():
        (tmp_path / name).write_text(header + "".join(row(n, n % 2) for n in numbers))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", SNIPPETS)
def test_python_in_the_docs_runs_and_gives_the_figures_it_shows(name, desk):
    names = {}
    exec(SNIPPETS[name], names)
    lines = SNIPPETS[name].splitlines()
    for node in ast.parse(SNIPPETS[name]).body:
        if figure := re.search(r"  # ([\d.]+)$", lines[node.end_lineno - 1]):
            assert eval(ast.unparse(node), names) == pytest.approx(float(figure[1]), abs=0.01)


def write_other_data(desk):
    with (desk / "train.csv").open("a") as file:  # Questions are generated about lone objects.
        file.writelines(f"{room}_0.png,what?,Red\n" for room in range(9))
        file.writelines(f"{n}_0.png|{n}_1.png,how many walls?,{n % 2}\n" for n in range(20))
    (desk / "images").mkdir()
    shutil.copy(desk / "left.jpg", desk / "images" / "image1.jpg")
    book = openpyxl.Workbook()
    book.active.append(["front", "left", "back", "Frage", "Antwort"])
    book.active.append(["left.jpg", "right.jpg", "1_0.png", "Wie viele?", "3"])
    book.save(desk / "survey.xlsx")
    ids = [{"question_id": n, "image_id": n} for n in range(4)]
    lists = {
        "questions": [own | {"question": "what?"} for own in ids],
        "annotations": [own | {"answers": [{"answer": str(n)}]} for n, own in enumerate(ids)],
    }
    for name, records in lists.items():
        (desk / f"{name}.json").write_text(json.dumps({name: records}))
    box = base64.b64encode(np.float32([0, 0, 1, 1]).tobytes()).decode()
    for split, numbers in {"train": (0, 1), "val": (2, 3)}.items():
        rows = (f"{n}\t9\t9\t1\t{box}\t{box}\n" for n in numbers)
        (desk / f"{split}2014_obj36.tsv").write_text("".join(rows))
    photos = [
        {"id": p.name, "file_name": p.name, "width": 9, "height": 9} for p in desk.glob("*.png")
    ]
    boxes = [{"image_id": "0_0.png", "category_id": 1, "bbox": [0, 0, 5, 5]}]
    coco = {"images": photos, "categories": [{"id": 1, "name": "wall"}], "annotations": boxes}
    (desk / "detections.json").write_text(json.dumps(coco))
    [study] = blocks("yaml", [ROOT / "docs" / "studies.md"]).values()
    (desk / "study.yaml").write_text(study.replace("settings:", "settings:\n  max_steps: 1"))
    for kind in ("objects", "attributes"):
        (desk / f"{kind}_vocab.txt").write_text("wall\n")
    with (desk / "test.csv").open() as file:
        answers = [{"question_id": n, "answer": "red"} for n, _ in enumerate(csv.DictReader(file))]
    (desk / "answers.json").write_text(json.dumps([found | {"score": 1} for found in answers]))


def as_isvqa_command(words):
    """Options in brackets are given. The launcher itself has tests of its own."""
    words = [word.strip("[]") for word in words]
    if words[:1] != ["accelerate"]:
        return words[1:] if words[:1] == ["isvqa"] else None
    if "--config_file" in words:
        assert (ROOT / words[words.index("--config_file") + 1]).is_file()
    starts = {"recipes/finetune.py": ["train"], "recipes/pretrain.py": ["pretrain"], "isvqa_hf": []}
    place = next(n for n, word in enumerate(words) if word in starts)
    return starts[words[place]] + words[place + 1 :]


@pytest.mark.parametrize(
    "name", [name for name, lines in COMMANDS.items() if any(map(as_isvqa_command, lines))]
)
def test_commands_in_the_docs_run(name, isvqa, desk, hub, monkeypatch):
    write_other_data(desk)
    monkeypatch.setattr(
        "isvqa_hf.vision.extractors.DetectorExtractor.__init__.__defaults__", (1, 32)
    )
    monkeypatch.setattr("uvicorn.Server.run", lambda *args: None)
    for words in filter(None, map(as_isvqa_command, COMMANDS[name])):
        if words[0] in ("train", "pretrain"):
            shutil.rmtree(words[words.index("--output_dir") + 1], ignore_errors=True)
            words += ["--max_steps", "2"]
        words += ["--port", "0"] * (words[0] in ("serve", "label"))
        words += ["--max_error", "0.3"] * ("--max_error" in words)  # All that 36 questions support.
        words += ["--scenes", "3"] * (words[0] == "demo")
        result = isvqa(*words)
        assert result.code == 0, result.err


def write_bracol(shared_data, folder):
    """The leaves in the layout of their source, as far as the public data has them."""
    (folder / "leaf").symlink_to(shared_data / "coffee_leaves" / "images")
    codes = {"no": 0, "yes": 1, "none": 0, "leaf miner": 1, "rust": 2, "phoma": 3, "cercospora": 4}
    codes |= {"healthy": 0, "very low": 1, "low": 2, "high": 3, "very high": 4}
    leaves = {}
    for name in ("train.csv", "validation.csv", "test.csv"):
        for row in csv.DictReader((shared_data / "coffee_leaves" / name).read_text().splitlines()):
            leaves.setdefault(int(row["images"][7:-4]), []).append(codes[row["answer"]])
    lines = [",".join(map(str, [number, *leaves[number]])) for number in sorted(leaves)]
    header = "id,miner,rust,phoma,cercospora,predominant_stress,severity"
    (folder / "dataset.csv").write_text("\n".join([header, *lines]))


def test_the_tutorial_makes_the_tables_that_it_shows(isvqa, shared_data, tmp_path, monkeypatch):
    write_bracol(shared_data, tmp_path)
    monkeypatch.chdir(tmp_path)
    [script] = blocks("python", [TUTORIAL]).values()
    exec(script, {})
    command, output = SESSION[0]
    assert isvqa(*shlex.split(command)[1:]).out == output


def test_the_plugin_page_shows_the_example_as_it_is():
    page, example = ROOT / "docs" / "plugins.md", ROOT / "examples" / "plugin"
    assert (example / "isvqa_mean.py").read_text() in blocks("python", [page]).values()
    [entry_point] = blocks("toml", [page]).values()
    assert entry_point in (example / "pyproject.toml").read_text()


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["reference"](), "Run: python docs/make_reference.py"


@pytest.mark.parametrize("name", [name for name in _COMMANDS if name not in _TRAINING_COMMANDS])
def test_the_reference_can_give_the_default_of_every_optional_flag(name):
    parser = ArgumentParser(add_help=False)
    _COMMANDS[name].add_arguments(parser)
    one_of = [own for group in parser._mutually_exclusive_groups for own in group._group_actions]
    for action in parser._actions:
        assert re.fullmatch(r"[A-Z].*\.", action.help), action.dest
        is_needed = action.required or action in one_of or not action.option_strings
        if not is_needed and action.default != SUPPRESS:
            assert re.search(rf"\(default: {action.default or '.'}.*\)\.$", action.help)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], page
