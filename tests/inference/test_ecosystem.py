"""The pipeline task, trackers, and `torch.export`."""

import subprocess
import sys

import pytest
import torch
import transformers
from conftest import QUESTIONS
from datasets import Dataset
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import assert_close, batch, padded, tiny_model

from isvqa_hf import IsvqaError, IsvqaPredictor, export_model

TASK = "image-set-question-answering"


def test_the_pipeline_gives_the_predictors_answers(trained, rooms):
    pipe, predictor = transformers.pipeline(TASK, trained), IsvqaPredictor.from_pretrained(trained)
    sets = [[rooms / "1_0.png", rooms / "1_1.png"], str(rooms / "2_0.png")]
    expected = [predictor(QUESTIONS[0], images, top_k=2) for images in sets]
    assert pipe(question=QUESTIONS[0], images=sets[0], top_k=2) == expected[0]
    asked = [{"question": QUESTIONS[0], "images": images} for images in sets]
    assert pipe(asked, top_k=2, batch_size=2) == expected
    rows = [row | {"images": list(map(str, sets[0]))} for row in asked]
    assert list(pipe(Dataset.from_list(rows), top_k=2)) == [expected[0]] * 2
    with pytest.raises(IsvqaError, match='its "images"'):
        pipe(question=QUESTIONS[0])


def test_a_tracker_gets_every_loss_term_accuracy_and_lp(isvqa, quick, tmp_path):
    flags = ["train", *quick, "--output_dir", tmp_path, "--losses", "score_regularization"]
    assert "no such tracker is installed" in isvqa(*flags, "--report_to", "wandb").error
    assert isvqa(*flags, "--report_to", "tensorboard", "--logging_steps", 2).code == 0
    events = EventAccumulator(str(next(tmp_path.glob("runs/*")))).Reload()
    total, *terms = (
        events.Scalars(f"train/{name}loss")[-1].value
        for name in ("", "answer_", "score_regularization_")
    )
    assert total == pytest.approx(sum(terms), abs=1e-3)
    assert {"eval/accuracy", "eval/lp_score"} <= set(events.Tags()["scalars"])


def test_an_exported_model_matches_eager_with_torch_alone(trained, rooms, tmp_path):
    predictor = IsvqaPredictor.from_pretrained(trained, "cpu")
    program = export_model(predictor.model, predictor.processor(rooms / "0_0.png", "what?"))
    torch.export.save(program, tmp_path / "model.pt2")
    inputs = dict(predictor.processor([rooms / f"{n}_1.png" for n in range(3)], QUESTIONS))
    torch.save((inputs, predictor.model(**inputs).logits.detach()), tmp_path / "case.pt")
    script = """
import sys, torch
inputs, logits = torch.load("case.pt")
torch.testing.assert_close(torch.export.load("model.pt2").module()(inputs), logits)
assert "transformers" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lxmert", {"one_way": True, "pooling": "token"}),
        ("visualbert", {"pooling": "token"}),
        ("vlm", {}),
    ],
)
def test_other_transformers_export_for_other_sizes(name, settings):
    model, inputs = tiny_model(name, **settings), padded(batch(1), 3, 2)
    assert_close(export_model(model, batch()).module()(inputs), model(**inputs).logits)
