"""A folder of rooms to label, the person at the page, and small models to suggest."""

import csv
import io
from pathlib import Path

import numpy as np
from conftest import COLORS
from PIL import Image

from isvqa_hf.checklist.label_files import LabelFiles
from isvqa_hf.checklist.labelled_folder import LabelledFolder
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.records import AttendedRegion
from isvqa_hf.serving.labelling import Decision, Labelling

LEFT, RIGHT = "Which color is the left wall?", "Which color is the right wall?"
WALLS = [color.lower() for color in COLORS]


def walls_of(room):
    return WALLS[room % 3], WALLS[room // 3 % 3]


def paint(path, room, side):
    """A wall with a grain of its own, so that no two photos are near copies."""
    grain = np.random.default_rng([room, side]).integers(-25, 25, (24, 32, 1))
    color = list(COLORS.values())[WALLS.index(walls_of(room)[side])]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((grain + color).astype(np.uint8)).save(path)


def lay_out(folder, rooms=9, questions=(LEFT, RIGHT)):
    for room in range(rooms):
        for side in (0, 1):
            paint(folder / "photos" / f"room {room}" / f"{side}.png", room, side)
    (folder / "questions.txt").write_text("\n".join(questions))
    return folder


def open_labelling(folder, test_share=None, name_pattern=None, encoding=None, output="labels.csv"):
    files = LabelFiles(folder / output, Checklist.from_file(folder / "questions.txt"), encoding)
    return Labelling(LabelledFolder(folder / "photos", name_pattern, files), test_share)


def decision(view, *answers, suggested=None, insists=True):
    questions = [own["question"] for own in view["questions"]]
    given = dict(zip(questions, answers, strict=True))
    offered = dict.fromkeys(questions, suggested) if suggested else {}
    shown = map(view.get, ("name", "content", "revision", "is_test"))
    return Decision(*shown, given, offered, questions if insists else [])


def save(labelling, name, *answers, **how):
    labelling.save(decision(labelling.view(name, "tab"), *answers, **how))
    return name


def save_next(labelling, *answers, **how):
    return save(labelling, labelling.next_set("tab"), *answers, **how)


def given(labelling, name):
    return [own["given"] for own in labelling.view(name, "onlooker")["questions"]]


class Spreadsheet:
    """It has a file open, and saves what it holds whatever has happened to the file since."""

    def __init__(self, path):
        self.path = Path(path)
        self.header, *self.rows = csv.reader(io.StringIO(self.path.read_text("utf-8-sig")))

    def save(self, encoding="utf-8-sig", separator=","):
        with self.path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows([self.header, *self.rows])


def saved_rows(folder, cells=2):
    """By set, the first cells after its name, from both files."""
    sheets = map(Spreadsheet, sorted(folder.glob("labels*.csv")))
    rows = [row for sheet in sheets for row in sheet.rows]
    found = {row[0].removeprefix("photos/"): row[1 : 1 + cells] for row in rows}
    assert len(found) == len(rows)
    return found


class NearestWall:
    """Stands in for `Learner`: the answer of the labelled set whose wall is nearest in colour."""

    def __init__(self):
        self.colors, self.examples, self.ever_fitted = {}, [], set()

    def read(self, photos):
        self.colors[photos] = [np.asarray(Image.open(photo)).mean((0, 1)) for photo in photos]

    def fit(self, examples):
        assert all(example.images in self.colors for example in examples)
        self.examples = examples
        self.ever_fitted |= {example.images for example in examples}

    def suggest(self, question, photos):
        side, colors = int("right" in question), self.colors
        nearest = min(
            (example for example in self.examples if example.question == question),
            key=lambda e: np.abs(colors[e.images][side] - colors[photos][side]).sum(),
            default=None,
        )
        regions = [AttendedRegion(side, (0.25, 0.25, 0.75, 0.5), 1.0)]
        return nearest and {"answer": nearest.answers[0], "score": 0.9, "regions": regions}
