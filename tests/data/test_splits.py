from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from isvqa_hf import Example, IsvqaError
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.splits import (
    can_swap,
    changing_priors_split,
    hold_out,
    prior_distance,
    swap_image_sets,
    with_changed_priors,
)
from isvqa_hf.data.tables.writer import write_json_lines


def examples_of(sets):
    return [Example(str(number), "q", tuple(images)) for number, images in enumerate(sets)]


_SETS = st.lists(st.lists(st.integers(0, 40).map(str), min_size=1, max_size=3), min_size=1)


@given(_SETS, st.floats(0.01, 0.99), st.integers())
def test_no_photo_lands_on_both_sides(sets, fraction, seed):
    examples = examples_of([*sets, ["99"]])
    # "3" and "23" are copies of one photo.
    keys = {path: str(int(path) % 20) for images in sets for path in images} | {"99": "alone"}
    training, validation = hold_out(examples, keys, fraction, seed)
    first, second = ({keys[p] for e in part for p in e.images} for part in (training, validation))
    assert first
    assert second
    assert not first & second
    assert sorted(training + validation, key=lambda e: int(e.question_id)) == examples


def test_held_out_share_and_seed():
    examples = examples_of([str(number // 2)] for number in range(200))
    keys = {str(number): str(number) for number in range(100)}
    validation = hold_out(examples, keys, 0.1, seed=1)[1]
    assert len(validation) == 20
    assert validation == hold_out(examples, keys, 0.1, seed=1)[1]
    assert validation != hold_out(examples, keys, 0.1, seed=2)[1]


def test_one_chain_of_sets_cannot_be_split():
    with pytest.raises(IsvqaError, match="--validation_file"):
        hold_out(examples_of(["ab", "bc", "cd"]), {name: name for name in "abcd"}, 0.1, 0)


@given(_SETS)
def test_swapping_leaves_no_question_its_own_set(sets):
    examples = examples_of([*sets, ["99"]])
    swapped = swap_image_sets(examples)
    pairs = zip(swapped, examples, strict=True)
    assert all(set(new.images) != set(old.images) for new, old in pairs)
    assert {frozenset(e.images) for e in swapped} == {frozenset(e.images) for e in examples}


def test_a_set_is_never_swapped_with_its_own_copy(tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(12)]
    for number, path in enumerate(paths):
        Image.new("L", (4, 4), number % 2).save(path)
    swapped = swap_image_sets(examples_of([path] for path in paths))
    assert [paths.index(example.images[0]) % 2 for example in swapped] == [1, 0] * 6
    assert can_swap(swapped)
    assert not can_swap(examples_of([paths[:2], paths[3:5]]))


def test_swapped_sets_share_no_photo_where_that_can_be_avoided():
    examples = examples_of([f"shared{number % 3}", str(number)] for number in range(30))
    pairs = zip(swap_image_sets(examples), examples, strict=True)
    assert all(set(new.images).isdisjoint(old.images) for new, old in pairs)


def test_a_dead_camera_does_not_chain_all_sets_together(tmp_path):
    Image.new("RGB", (4, 4)).save(dead := str(tmp_path / "dead.png"))
    keys = {str(number): str(number) for number in range(10)} | {dead: "black"}
    examples = examples_of([str(number), dead] for number in range(10))
    assert [len(part) for part in hold_out(examples, keys, 0.2, 0)] == [8, 2]


def answered(counts, question="how many"):
    answers = [answer for answer, count in counts.items() for _ in range(count)]
    return [Example(str(n), question, (str(n),), (answer,)) for n, answer in enumerate(answers)]


def tally(examples):
    return Counter(example.answers[0] for example in examples)


def test_changing_priors_worked_example():
    training, test = changing_priors_split(answered({"c": 20, "a": 50, "b": 30}))
    assert (tally(training), tally(test)) == (
        {"a": 40, "b": 6, "c": 16},
        {"a": 10, "b": 24, "c": 4},
    )
    assert prior_distance(training, test) == pytest.approx(0.5348, abs=1e-4)
    assert prior_distance(training, training) == pytest.approx(0)


@given(st.dictionaries(st.sampled_from("bcdef"), st.integers(1, 9), min_size=2), st.integers())
def test_the_strict_form_shares_no_answer_and_loses_no_question(counts, seed):
    examples = answered(counts)
    training, test = changing_priors_split(examples, 1, seed)
    assert sorted(training + test, key=lambda e: int(e.question_id)) == examples
    assert not tally(training) & tally(test)
    assert min(counts, key=lambda answer: (-counts[answer], answer)) in tally(training)
    assert prior_distance(training, test) == 1


def split(isvqa, table, folder, *flags):
    report = isvqa("split", "--data", table, "--output_dir", folder, *flags, "--json").json
    return report, {name: read_examples(part["file"]) for name, part in report.items()}


def photos(examples):
    return {path for example in examples for path in example.images}


def test_split_by_set_keeps_every_row_and_shares_no_photo(isvqa, scenes, tmp_path):
    report, parts = split(isvqa, scenes, tmp_path)
    original = read_examples(scenes)
    together = sorted(
        (e for part in parts.values() for e in part), key=lambda e: int(e.question_id)
    )
    assert [replace(e, source="") for e in together] == [replace(e, source="") for e in original]
    assert sum(len(photos(part)) for part in parts.values()) == len(photos(original))
    shares = [part["questions"] / len(original) for part in report.values()]
    assert shares == pytest.approx([0.7, 0.1, 0.2], abs=0.05)
    assert "exists already" in isvqa("split", "--data", scenes, "--output_dir", tmp_path).error


def test_split_by_priors_moves_the_test_and_not_its_validation(isvqa, scenes, tmp_path):
    flags = ["--by", "changing_priors", "--validation_fraction", 0.3, "--photos_apart", "false"]
    report, parts = split(isvqa, scenes, tmp_path, *flags)
    assert report["test"]["prior_distance"] > report["validation"]["prior_distance"] + 0.2
    assert report["test"]["guessing_accuracy"] < report["train"]["guessing_accuracy"] - 20
    assert not photos(parts["train"]) & photos(parts["validation"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior_shift 0.9", "not for --by image_set"),
        ("--test_fraction 0.95", "Nothing would be left"),
        ("--test_fraction 20", "not a share"),
    ],
)
def test_bad_split_flags(flags, message, isvqa, scenes, tmp_path):
    assert (
        message in isvqa("split", "--data", scenes, "--output_dir", tmp_path, *flags.split()).error
    )


def test_changing_priors_between_given_sides_worked_example():
    def side(name):
        answers = ["2"] * 20 + ["3"] * 8
        return [Example("", "q", (f"{name}{n}",), (a,), "how many") for n, a in enumerate(answers)]

    training, test = with_changed_priors(side("a"), side("b"))
    assert Counter((e.images[0][0], *e.answers) for e in training) == {
        ("a", "2"): 20,
        ("a", "3"): 2,
    }
    assert Counter((e.images[0][0], *e.answers) for e in test) == {("b", "2"): 5, ("b", "3"): 8}


def test_changing_priors_keeps_photos_apart_unless_told_otherwise(isvqa, rooms, tmp_path):
    for flags, leaks in {("--photos_apart", "false"): True, (): False}.items():
        folder = tmp_path / str(leaks)
        how = "--by", "changing_priors", "--output_dir", folder, "--json", *flags
        assert (
            isvqa("split", "--data", rooms / "train.csv", *how).json["test"]["prior_distance"] > 0.3
        )
        train, test = (read_examples(folder / f"{name}.jsonl") for name in ("train", "test"))
        assert bool({e.images for e in train} & {e.images for e in test}) == leaks


def test_written_splits_keep_what_decides_a_score(tmp_path):
    images = (str(tmp_path / "a|b.jpg"), None)
    example = Example(
        "007", "=q\u2028?", images, ("x", "<unk>", "02"), "is the", "x", "isvqa", "", "other"
    )
    write_json_lines(tmp_path / "t.jsonl", [replace(example, answers=("x", "", "02"))])
    assert replace(read_examples(tmp_path / "t.jsonl")[0], source="") == example
