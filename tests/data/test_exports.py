"""Confidence, abstaining, and the files that `isvqa predict` writes."""

import json
import shutil

import openpyxl
import pytest
import torch

from isvqa_hf import (
    IsvqaError,
    IsvqaPredictor,
    IsvqaTrainer,
    IsvqaTrainingArguments,
    RegionStore,
    load_annotations,
)

QUESTION = "what color is the left wall?"


def test_training_keeps_a_temperature_and_the_predictor_uses_it(trained, rooms):
    saved = json.loads((trained / "calibration.json").read_text())
    predictor, photos = (
        IsvqaPredictor.from_pretrained(trained),
        [rooms / "0_0.png", rooms / "0_1.png"],
    )
    logits = predictor.model(**predictor.processor(photos, QUESTION)).logits
    assert (saved["questions"], saved["temperature"] != 1) == (36, True)
    expected = torch.softmax(logits / saved["temperature"], -1).max().item()
    assert predictor(QUESTION, photos)[0]["score"] == pytest.approx(expected, abs=1e-3)


def test_below_the_supported_threshold_it_abstains(isvqa, trained, rooms, tmp_path):
    data = ["--data", rooms / "validation.csv", "--output", tmp_path / "p.json", "--json"]
    assert "Give --max_error" in isvqa("predict", trained, *data, "--max_error", 0.01).error
    assert isvqa("predict", trained, *data, "--max_error", 0.5).json["abstained"] == 0
    found = json.loads((tmp_path / "p.json").read_text())
    scores = sorted(prediction["score"] for prediction in found)

    model = shutil.copytree(trained, tmp_path / "model")
    saved = json.loads((model / "calibration.json").read_text())
    point = {"confidence": (scores[9] + scores[10]) / 2, "coverage": 0.7, "error": 0.0}
    saved |= {"curve": [point | {"error_bound": 0.1}], "per_question": []}
    (model / "calibration.json").write_text(json.dumps(saved))
    assert isvqa("predict", model, *data, "--max_error", 0.1).json["abstained"] == 10
    room, side = divmod(min(range(36), key=lambda row: found[row]["score"]), 2)
    asking = [
        QUESTION.replace("left", ["left", "right"][side]),
        *sorted(rooms.glob(f"{45 + room}_*")),
    ]
    assert isvqa("ask", model, *asking, "--max_error", 0.1).out.startswith("No answer")

    (model / "calibration.json").unlink()
    with pytest.raises(IsvqaError, match="needs a calibrated model"):
        IsvqaPredictor.from_pretrained(model, max_error=0.1)


def test_training_on_drops_the_old_calibration(trained, rooms, tmp_path):
    predictor = IsvqaPredictor.from_pretrained(shutil.copytree(trained, tmp_path / "model"))
    processor = predictor.processor
    store = RegionStore.for_extractor(processor.extractor)
    trainer = IsvqaTrainer(
        predictor.model,
        IsvqaTrainingArguments(output_dir=tmp_path / "model", max_steps=1, save_strategy="no"),
        processing_class=processor,
        data_collator=processor.collator(store),
        train_dataset=processor.prepare(load_annotations(rooms / "train.csv"), store),
    )
    trainer.train()
    trainer.save_model()
    assert not (tmp_path / "model" / "calibration.json").exists()


@pytest.fixture
def predict(isvqa, trained, rooms, tmp_path):
    (tmp_path / "t.csv").write_text(
        "My survey\n\nNote;Images;Question;;Confidence\n"
        f"=1+1;0_0.png|0_1.png;{QUESTION};x;02\n\n#N/A;1_0.png|1_1.png;{QUESTION};;7\n"
    )
    return lambda *flags: isvqa(
        "predict", trained, "--data", tmp_path / "t.csv", "--image_root", rooms, *flags
    )


def test_the_users_csv_comes_back_whole_with_answers_and_no_formula(predict, tmp_path):
    assert predict("--table", tmp_path / "out.csv").code == 0
    header, *rows = (
        line.split(";") for line in (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    )
    assert header == [
        "Note",
        "Images",
        "Question",
        "",
        "Confidence",
        "predicted_answer",
        "confidence_new",
        "asked_about",
        "photo_shares",
    ]
    assert [row[:1] + row[3:6] for row in rows] == [
        ["'=1+1", "x", "02", "Red"],
        ["#N/A", "", "7", "green"],
    ]
    assert all(0.5 < float(row[6]) <= 1 for row in rows)
    assert "exists already" in predict("--table", tmp_path / "t.csv").error


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(predict, tmp_path):
    assert predict("--table", tmp_path / "out.xlsx").code == 0
    _, first, second = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    cells = [
        (cell.value, cell.data_type)
        for cell in (first[0], second[0], first[4], second[4], first[5])
    ]
    assert cells == [("=1+1", "s"), ("#N/A", "s"), ("02", "s"), (7, "n"), ("Red", "s")]


@pytest.mark.parametrize(
    "out", ["--table t.xlsx", "--table t.csv", "--output p.csv", "--output p.json"]
)
def test_our_files_score_the_model_on_several_tables_in_any_order(
    out, isvqa, trained, rooms, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    # The model says Red, green, blue and Red, so the last label is one that it misses.
    labels = ["Red", "green", "blue", "blue"]
    rows = [f"{n}_0.png|{n}_1.png,{QUESTION},{label}" for n, label in enumerate(labels)]
    for name, part in {"a": rows[:3], "b": rows[3:], "sorted": rows[1:] + rows[:1]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["images,question,answer", *part]))
    result = isvqa(
        "predict", trained, "--data", "a.csv", "b.csv", "--image_root", rooms, *out.split()
    )
    assert result.code == 0, result.err
    for data in (["a.csv", "b.csv"], ["sorted.csv"]):
        scored = isvqa("score", "--predictions", out.split()[1], "--data", *data, "--json")
        assert scored.json["accuracy"] == 75


def test_tables_of_other_columns_are_refused_before_the_model_loads(isvqa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("image,question\na,q")
    (tmp_path / "b.csv").write_text("image,question,note\na,q,x")
    error = isvqa("predict", "absent", "--data", "a.csv", "b.csv", "--table", "t.csv").error
    assert "only one has the column 'note'" in error


def test_a_prediction_file_of_three_columns_is_replaced(predict, tmp_path):
    (tmp_path / "p.csv").write_text("question_id,answer,score\n0,x,1")
    for _ in range(2):
        assert predict("--output", tmp_path / "p.csv").code == 0
    assert f"{QUESTION},1_0.png|1_1.png" in (tmp_path / "p.csv").read_text("utf-8-sig")


def test_a_submission_has_the_servers_two_fields_and_sound_ids(predict, tmp_path):
    for _ in range(2):  # An earlier submission may be replaced.
        assert predict("--submission", tmp_path / "s.json").code == 0
    expected = [{"question_id": 0, "answer": "Red"}, {"question_id": 1, "answer": "green"}]
    assert json.loads((tmp_path / "s.json").read_text()) == expected
    assert "add --output" in predict().error
    (tmp_path / "t.csv").write_text("question_id,image,question\n7,0_0.png,q\n7,0_0.png,q")
    assert (
        "row 3: VQA's server takes each id once"
        in predict("--submission", tmp_path / "s.json").error
    )
