import random
import shlex
from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf.data.scenes import COLORS, Ring, SceneSettings, Thing, ask, write_scenes
from isvqa_hf.data.sources import read_examples
from isvqa_hf.vision.extractors import BlobExtractor


@given(st.integers(), st.integers(2, 6), st.sampled_from([0, 0.25, 0.4]))
def test_each_camera_shows_exactly_its_things_whole(seed, views, overlap):
    ring = Ring(views, overlap)
    things = ring.scatter(5, random.Random(seed))
    assert all(thing.views for thing in things)
    for view in range(views):
        photo = ring.photograph(things, view)
        boxes = BlobExtractor()(photo).boxes[1:] * photo.width
        seen = [thing for thing in things if view in thing.views]
        widths = np.round(boxes[:, 2] - boxes[:, 0])
        assert sorted(widths) == sorted(2 * thing.radius + 1 for thing in seen)
        assert {COLORS[thing.color] for thing in seen} <= {c for _, c in photo.getcolors()}


def test_overlap_shows_some_things_twice():
    def most_views(ring):
        scenes = (ring.scatter(6, random.Random(seed)) for seed in range(20))
        return max(len(thing.views) for things in scenes for thing in things)

    assert (most_views(Ring(overlap=0)), most_views(Ring())) == (1, 2)


def test_answers_about_a_known_scene():
    things = [
        Thing("circle", "red", 10, 20, 8, frozenset({3, 0})),
        Thing("circle", "blue", 40, 70, 8, frozenset({0})),
        Thing("square", "blue", 120, 25, 8, frozenset({1})),
        Thing("triangle", "green", 190, 80, 8, frozenset({2})),
    ]
    asked = ask(things, 99, 0, False, random.Random(0))
    truth = {question.text: (question.answer, question.needs_two_views) for question in asked}
    assert truth["how many circles are there?"] == ("2", False)
    assert truth["how many blue shapes are there?"] == ("2", True)
    assert truth["how many yellow shapes are there?"] == ("0", False)
    assert truth["what color is the square?"] == ("blue", False)
    assert truth["is the red shape above or below the green shape?"] == ("above", True)
    assert truth["is there a red square?"] == ("no", False)
    assert "what color is the circle?" not in truth


def test_the_prior_knob_and_its_reversal(tmp_path):
    def colors(table):
        return Counter(
            e.answers[0] for e in read_examples(table) if e.question.startswith("what color")
        )

    settings = SceneSettings(train_scenes=60, test_scenes=60, reverse_test_priors=True)
    strong = write_scenes(tmp_path / "strong", replace(settings, prior_strength=1))
    assert [set(colors(table)) for table in strong] == [{"red"}, {"blue"}]
    fair = colors(write_scenes(tmp_path / "fair", replace(settings, prior_strength=0))[0])
    assert max(fair.values()) < 0.4 * fair.total()


def test_scenes_follow_their_seed(tmp_path):
    def table(name, seed):
        settings = SceneSettings(train_scenes=3, test_scenes=1, seed=seed)
        return write_scenes(tmp_path / name, settings)[0].read_text()

    assert table("a", 1) == table("b", 1) != table("c", 2)


def test_demo_ends_with_baselines_and_a_line_that_works(isvqa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    result = isvqa("demo", "--scenes", 12)
    for words in ("Synthetic", "accuracy", "guessing", "swapped", "runs/demo-2"):
        assert words in result.out
    program, *arguments = shlex.split(result.out.splitlines()[-1])
    assert program.endswith("isvqa")
    assert len(isvqa(*arguments).out.splitlines()) == 5
    assert "already holds" in isvqa("demo", "--output_dir", "runs/demo-2").error
