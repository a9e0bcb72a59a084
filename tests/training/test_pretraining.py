"""Generated questions, and training on them."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny import assert_close, batch, tiny_model, training_batch

from isvqa_hf import Example, IsvqaError, IsvqaForPreTraining, IsvqaPredictor, RegionSet
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.writer import write_table
from isvqa_hf.modeling.inputs import Questions
from isvqa_hf.records import Detection
from isvqa_hf.vision.questions import questions_about

STREET = [
    ("sign", "green", 0.2, 0.3),
    ("wall", None, 0.5, 0.5),
    ("sidewalk", None, 0.5, 0.9),
    ("car", "red", 0.9, 0.6),
]
OBJECTIVES = ["masked_words", "masked_regions", "matching"]
CLASSES = {"object_names": ["a", "b"], "color_names": ["c", "d"], "mask_token_id": 4}


def photo(objects, confidence=0.9):
    boxes = np.array([[x - 0.05, y - 0.05, x + 0.05, y + 0.05] for *_, x, y in objects])
    found = [Detection(label, color, confidence) for label, color, *_ in objects]
    return RegionSet.of_photo(np.zeros((len(objects), 1)), boxes, found)


def test_worked_example():
    regions = RegionSet.stitch([photo(STREET), photo([("car", "blue", 0.1, 0.1)])])
    assert list(questions_about(regions)) == [
        ("what is the color of the sign?", "green"),
        ("what is to the left of the wall?", "sign"),
        ("what is to the right of the wall?", "car"),
        ("what is below the wall?", "sidewalk"),
    ]


def test_a_second_box_on_one_object_changes_nothing_and_doubt_asks_nothing():
    twice = photo([*STREET, ("sign", "green", 0.21, 0.3)])
    assert list(questions_about(twice)) == list(questions_about(photo(STREET)))
    assert not list(questions_about(photo(STREET, confidence=0.6)))
    assert not list(questions_about(photo([("=cmd()", "red", 0.5, 0.5)])))


@pytest.mark.parametrize(
    "names", [("a.png", None, "b.png"), ("=a.png",), ("a|b.png",), ("a.png", None)]
)
def test_written_tables_read_back_and_hold_no_formula(names, tmp_path):
    images = tuple(name and str(tmp_path / name) for name in names)
    write_table(tmp_path / "t.csv", [Example("0", "what?", images, ("red",))])
    assert read_examples(tmp_path / "t.csv")[0].images == images
    assert "\n=" not in (tmp_path / "t.csv").read_text()


@pytest.mark.parametrize("backbone", ["lxmert", "visualbert"])
@pytest.mark.parametrize("objectives", [[], *([name] for name in OBJECTIVES), OBJECTIVES], ids=str)
def test_objectives_reach_every_parameter_and_change_no_prediction(backbone, objectives, tmp_path):
    model = tiny_model(backbone, IsvqaForPreTraining, objectives=objectives, **CLASSES).train()
    heard = set()
    for seed in range(8):  # Some of these batches have nothing masked.
        output = model(**training_batch(model, seed))
        assert output.loss.isfinite()
        gradients = torch.autograd.grad(output.loss, list(model.parameters()))
        heard |= {
            n for (n, _), g in zip(model.named_parameters(), gradients, strict=True) if g.any()
        }
    assert {f"objectives.{name}" for name, _ in model.objectives.named_parameters()} <= heard
    assert (len(output.loss_terms) > 1) == bool(objectives)

    model.eval().save_pretrained(tmp_path)
    reloaded = IsvqaForPreTraining.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict())
    for_finetuning = tiny_model(backbone).from_backbone(tmp_path)
    assert not for_finetuning.loading_report.new
    assert_close(for_finetuning(**batch()).logits, model(**batch()).logits)


def test_words_are_masked_as_bert_does_and_never_the_ends():
    model = tiny_model("lxmert", IsvqaForPreTraining, objectives=["masked_words"], **CLASSES)
    ids, mask = torch.full((4000, 8), 9), (torch.arange(8) < 7).expand(4000, 8)
    (masked, *_), hidden = model.objectives._mask_words(Questions(ids, mask))
    assert hidden.float().mean(0).tolist() == pytest.approx([0, *[0.15] * 5, 0, 0], abs=0.02)
    assert (masked[hidden] == 4).float().mean().item() == pytest.approx(0.805, abs=0.03)
    assert (masked[~hidden] == 9).all()


def test_objectives_need_a_transformer():
    with pytest.raises(IsvqaError, match="which updown lacks"):
        tiny_model("updown", IsvqaForPreTraining, objectives=["matching"])


@pytest.fixture(scope="module")
def generated(isvqa, scenes, tmp_path_factory):
    table = tmp_path_factory.mktemp("generated") / "questions.csv"
    flags = ["--data", scenes, "--extractor", "proposals", "--output", table]
    assert isvqa("generate", *flags, "--json").json["count"] == len(read_examples(table))
    assert "exists already" in isvqa("generate", *flags).error
    return table


def test_generated_colours_mostly_agree_with_the_scenes_own_answers(generated, scenes):
    truth = {(e.images, e.question): e.answers for e in read_examples(scenes)}
    ours = {
        (e.images, e.question.replace("is the color of", "color is")): e.answers
        for e in read_examples(generated)
    }
    agree = [ours[key] == truth[key] for key in ours.keys() & truth.keys()]
    assert len(agree) > 15
    assert np.mean(agree) > 0.9


def test_generate_takes_bare_photos_and_refuses_unlabelled_regions(isvqa, scenes, tmp_path):
    shutil.copytree(scenes.parent / "images", tmp_path / "images")
    photos = sorted((tmp_path / "images").iterdir())[:12]
    flags = ["generate", "--photos", *photos, "--output", tmp_path / "q.csv", "--extractor"]
    assert "names no objects" in isvqa(*flags, "blobs").error
    assert "Lower --min_confidence" in isvqa(*flags, "proposals", "--min_confidence", 1).error
    assert isvqa(*flags, "proposals", "--json").json["image_sets"] > 3


def test_finetuning_keeps_answers_by_string_and_learns_new_words(
    isvqa, generated, scenes, tmp_path
):
    first, second = tmp_path / "pretrained", tmp_path / "tuned"
    result = isvqa(
        *("pretrain", "--train_file", generated, "--output_dir", first, "--max_steps", 3),
        *("--extractor", "proposals", "--text_encoder", "none", "--hidden_size", 32),
        *("--objectives", ",".join(OBJECTIVES), "--logging_steps", 1),
    )
    assert result.code == 0, result.err
    assert all(
        f"{term}_loss" in result.err for term in ("masked_words", "region_colors", "matching")
    )
    result = isvqa(
        *("train", "--train_file", scenes, "--model_name_or_path", first, "--output_dir", second),
        *("--max_steps", 1, "--learning_rate", 0),
    )
    assert result.code == 0, result.err

    before, after = (IsvqaPredictor.from_pretrained(folder) for folder in (first, second))
    assert before.processor.answers != after.processor.answers
    old, new = (
        p.model.head.classifier.weight[p.processor.answers.index("red")] for p in (before, after)
    )
    assert torch.equal(old, new)
    old, new = (p.model.get_input_embeddings().weight for p in (before, after))
    assert torch.equal(old, new[: len(old)])
    assert before.processor.tokenize(["what color"]) == after.processor.tokenize(["what color"])
    assert after.processor.tokenizer.unk_token_id not in after.processor.tokenize(["how many"])[0]
    assert json.loads((second / "config.json").read_text())["objectives"] == []
    assert not any("objectives" in name for name in load_file(second / "model.safetensors"))
