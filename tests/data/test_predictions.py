"""Any system's predictions are found in their file and given to the right questions."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import IsvqaError
from isvqa_hf.data.predictions import (
    check_output,
    read_prediction_file,
    read_predictions,
    write_predictions,
)
from isvqa_hf.kinds import Kind
from isvqa_hf.records import Example

PHOTOS = ["a.png", "b.png", "c.png", "d.png"]
QUESTIONS = [f"Is there a {thing}?" for thing in ("kettle", "ladder", "drum", "kite")]
TRUTH = ["yes", "no", "yes", "no"]
GIVEN = ["no", "yes", "no", "no"]  # Only the last is right.
DATA = {"image": PHOTOS, "question": QUESTIONS, "answer": TRUTH}
PROMPTS = [f"<image>\n{question}\nAnswer with one word." for question in QUESTIONS]
N = range(4)


def write(name, columns):
    rows = list(zip(*columns.values(), strict=True))
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            book.active.append(row)
        book.save(name)
    elif name.endswith(".csv"):
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([columns, *rows])
    else:
        is_list = name.endswith(".json")
        Path(name).write_text("\n".join(map(json.dumps, [records] if is_list else records)))
    return name


def backwards(columns):
    return {name: cells[::-1] for name, cells in columns.items()}


@pytest.fixture
def score(isvqa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def score(columns, *flags, name="p.jsonl", data=DATA):
        files = ["--predictions", write(name, columns), "--data", write("data.csv", data)]
        return isvqa("score", *files, *flags, "--json")

    return score


@pytest.mark.parametrize("name", ["p.csv", "p.json", "p.jsonl", "p.xlsx"])
@pytest.mark.parametrize("column", ["predicted_answer", "Prediction", "pred", "response"])
def test_the_truth_beside_the_prediction_is_not_scored(score, name, column):
    assert score({"question_id": N} | DATA | {column: GIVEN}, name=name).json["accuracy"] == 25


@pytest.mark.parametrize("other", [{}, {"mine": GIVEN}])
def test_a_copy_of_the_truth_is_refused(score, other):
    assert "repeats the true answers" in score({"question_id": N} | DATA | other).error


def test_a_model_may_be_right_throughout_and_any_column_may_be_named(score):
    assert score({"question_id": N, "answer": TRUTH}).json["accuracy"] == 100
    columns = backwards({"Nr": N, "answer": TRUTH, "My Model": GIVEN})
    flags = ["--prediction_columns", "answer=my model", "question_id=nr"]
    assert score(columns, *flags, name="p.csv").json["accuracy"] == 25
    assert "no 'x' column" in score(columns, "--prediction_columns", "answer=x").error
    assert "both 'prediction' and 'pred'" in score({"id": N, "pred": N, "prediction": N}).error


@pytest.mark.parametrize(
    "columns",
    [
        {"question_id": range(11, 15), "prompt": PROMPTS, "text": GIVEN, "answer_id": N},
        {"doc_id": N, "target": TRUTH, "filtered_resps": [[a] for a in GIVEN], "input": PROMPTS},
        {"index": [7, 5, 6, 9], "question": QUESTIONS, "answer": TRUTH, "prediction": GIVEN},
        {"image": PHOTOS, "answer": GIVEN},
        {"question": QUESTIONS, "answer": GIVEN},
    ],
    ids=["LLaVA", "lmms-eval", "VLMEvalKit", "VizWiz", "no ids"],
)
def test_the_fields_layouts_need_no_flag_in_any_order(score, columns):
    data = DATA | {"question_id": range(11, 15), "index": [7, 5, 6, 9]}
    assert score(backwards(columns), data=data).json["accuracy"] == 25


def test_an_object_of_answers_by_id(tmp_path):
    (tmp_path / "p.json").write_text('{"b": 2, "a": "x"}')
    examples = [Example(name, "q", ("a",)) for name in "ab"]
    assert read_predictions(tmp_path / "p.json", examples) == ["x", "2"]


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["0,25", "1.00001"], [0.25, 1]),
        (["0.25", ""], [0.25, None]),
        (["85", "0.5"], [0.85, 0.005]),
        (["8 %", "nan"], [0.08, None]),
        (["-2.5", "high"], [-2.5, None]),
    ],
)
def test_confidences_are_read_as_people_write_them(tmp_path, cells, scores):
    (tmp_path / "p.csv").write_text("question_id;answer;score\n0;x;{}\n1;x;{}".format(*cells))
    found = read_prediction_file(tmp_path / "p.csv", [Example(n, "q", ("a",)) for n in "01"])
    assert [own["score"] for own in found] == scores


def test_a_harnesss_score_is_no_confidence(tmp_path):
    (tmp_path / "p.csv").write_text("index,prediction,score\n0,x,1")
    [found] = read_prediction_file(tmp_path / "p.csv", [Example("0", "q", ("a",))])
    assert found["score"] is None


def test_reasoning_is_dropped_and_unusable_replies_are_counted_apart(score):
    replies = ["<think>no?</think> yes", "yes, maybe</think><answer>no</answer>", "<think>yes"]
    result = score(
        {"question_id": N, "answer": [*replies, "I'm sorry, I can't help with that."]}
    ).json
    assert (result["accuracy"], result["replies"]["unusable"]) == (50, {"cut off": 1, "refused": 1})


def test_a_reply_is_kept_to_the_kind_that_its_question_writes(tmp_path):
    (tmp_path / "p.json").write_text('{"0": "It is an Apple.", "1": "about 0.2 kg"}')
    kinds = [Kind("list", ("apple", "pear")), Kind("amount", unit="g")]
    examples = [Example(str(n), "q", ("a",), kind=kind) for n, kind in enumerate(kinds)]
    assert read_predictions(tmp_path / "p.json", examples) == ["apple", "200"]


@pytest.mark.parametrize("name", ["p.csv", "p.json"])
def test_intervals_and_unusable_replies_survive_our_files(tmp_path, name):
    found = [
        {"question_id": 0, "answer": "-3", "score": 0.5, "interval": [-4.5, 2]},
        {"question_id": 1, "answer": "", "score": None, "unusable": "filtered"},
    ]
    examples = [Example(str(n), "q", (f"{n}.png",), ("-3",)) for n in range(2)]
    write_predictions(tmp_path / name, found, examples)
    check_output(tmp_path / name)
    assert read_prediction_file(tmp_path / name, examples) == found


@pytest.mark.parametrize(
    ("columns", "data", "message"),
    [
        ({"question": ["What else?", *QUESTIONS[1:]]}, DATA, "line 1: this answers another"),
        ({"prompt": PROMPTS}, backwards(DATA), "line 1: this answers another"),
        ({"question": list("qqrr")}, DATA | {"question": list("qrqr")}, "line 2: this answers"),
    ],
)
def test_predictions_for_other_questions_are_refused(score, columns, data, message):
    assert message in score({"question_id": N, "answer": GIVEN} | columns, data=data).error


def test_answers_alone_are_not_matched_by_position(score):
    assert "nothing says which question" in score({"answer": GIVEN}).error


CHECKLIST = [
    Example(str(n), f"q{n % 2}", (f"/here/site{n // 2}/1.jpg", f"/here/site{n // 2}/2.jpg"))
    for n in range(6)
]


def saved(path):
    answers = [{"question_id": n, "answer": f"a{n}", "score": 1} for n in range(6)]
    write_predictions(path, answers, CHECKLIST)
    return path


def sorted_anew(order, photos):
    return [
        replace(CHECKLIST[n], question_id=str(position), images=photos(CHECKLIST[n].images))
        for position, n in enumerate(order)
    ]


@given(order=st.permutations(range(6)), suffix=st.sampled_from([".csv", ".json"]))
def test_our_predictions_follow_their_questions_to_any_order_and_folder(
    tmp_path_factory, order, suffix
):
    path = saved(tmp_path_factory.getbasetemp() / f"checklist{suffix}")
    moved = sorted_anew(order, lambda photos: tuple(f"/there{photo}" for photo in photos))
    assert read_predictions(path, moved) == [f"a{n}" for n in order]


def test_a_new_order_is_noticed_where_the_photos_are_not_at_hand(tmp_path):
    def folder(photos):
        return (photos[0].removesuffix("/1.jpg"),)

    path = saved(tmp_path / "p.json")
    assert read_predictions(path, sorted_anew(range(6), folder)) == [f"a{n}" for n in range(6)]
    with pytest.raises(IsvqaError, match="record 1: this answers a question about other photos"):
        read_predictions(path, sorted_anew([4, 5, 2, 3, 0, 1], folder))


def test_only_a_model_needs_an_image_column(score, isvqa):
    columns = {"question_id": N, "question": QUESTIONS, "answer": TRUTH, "prediction": GIVEN}
    assert score(columns, "--train_file", "data.csv", data=columns).json["accuracy"] == 25
    data = ["--data", "data.csv"]
    assert isvqa("report", "--predictions", "p.jsonl", *data, "--output", "r.html").code == 0
    assert isvqa("compare", "p.jsonl", "p.jsonl", *data).code == 0
    assert "no 'image' column" in isvqa("compare", "p.jsonl", "model", *data).error
