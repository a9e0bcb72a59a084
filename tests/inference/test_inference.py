import json
import shutil
import subprocess
import sys

import pytest
from conftest import QUESTIONS, write_rooms
from PIL import Image

from isvqa_hf import IsvqaError, IsvqaPredictor, load_annotations
from isvqa_hf.metrics.guesser import Guesser, Term


@pytest.fixture(scope="module")
def predictor(trained):
    return IsvqaPredictor.from_pretrained(trained, precision="fp32")


@pytest.fixture
def photos(rooms):
    return [rooms / "47_0.png", rooms / "47_1.png"]  # Blue, then red.


def test_one_question_gives_ranked_answers(predictor, photos):
    answers = predictor(QUESTIONS[0], photos)
    scores = [answer["score"] for answer in answers]
    assert answers[0]["answer"] == "blue"
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1)
    assert predictor(QUESTIONS[0], photos[::-1], top_k=1)[0]["answer"] == "Red"


def test_no_network_asks_the_hub_for_kernels(trained):
    predictor = IsvqaPredictor.from_pretrained(trained)
    assert not predictor.model.use_kernels
    assert not predictor.processor.extractor.network.use_kernels


def test_many_questions_encode_the_set_once(trained, photos):
    predictor, calls = IsvqaPredictor.from_pretrained(trained, cache_bytes=0), []
    with predictor.model.backbone.region_embeddings.register_forward_hook(
        lambda *_: calls.append(1)
    ):
        answers = predictor(list(QUESTIONS) * 50, photos)
    assert [found[0]["answer"] for found in answers] == ["blue", "Red"] * 50
    assert calls == [1]


def test_a_lone_photo_is_a_set_of_one(predictor, photos):
    expected = predictor(QUESTIONS[0], photos[:1])
    for photo in (str(photos[0]), photos[0].read_bytes(), Image.open(photos[0])):
        assert predictor(QUESTIONS[0], photo) == expected


def test_predict_equals_asking(predictor, rooms):
    dataset = load_annotations(rooms / "validation.csv").select([5, 0, 4])
    for row, prediction in zip(dataset, predictor.predict(dataset), strict=True):
        best = predictor(row["question"], row["images"])[0]
        expected = {"question_id": int(row["question_id"]), **best}
        del prediction["photo_shares"]
        assert prediction == pytest.approx(expected, abs=1e-5)


def test_limits(predictor, photos):
    for question, images, message in [
        (" ", photos, "blank"),
        ("q" * 100_001, photos, "limit is 100,000"),
        ("caf\udce9", photos, "not UTF-8"),
        ("q", [], "no image"),
        ("q", photos * 33, "limit is 64"),
        ("q", ["absent.jpg"], "absent.jpg cannot be read"),
    ]:
        with pytest.raises(IsvqaError, match=message):
            predictor(question, images)


def test_moved_folder_answers_alone_and_offline(isvqa, tiny_dino, tiny_bert, photos, tmp_path):
    home = tmp_path / "home"
    table = write_rooms(home / "data", "train.csv", 9)
    isvqa(
        *("train", "--train_file", table, "--output_dir", home / "model", "--max_steps", 2),
        *("--image_encoder", shutil.copytree(tiny_dino, home / "dino"), "--hub_token", "hf_secret"),
        *("--text_encoder", shutil.copytree(tiny_bert, home / "bert")),
    )
    expected = isvqa("ask", home / "model", QUESTIONS[0], *photos, "--json").json
    moved = shutil.copytree(
        home / "model", tmp_path / "moved", ignore=shutil.ignore_patterns("check*")
    )
    shutil.rmtree(home)

    command = [sys.executable, "-m", "isvqa_hf", "ask", moved, QUESTIONS[0], *photos, "--json"]
    environment = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    for found, answer in zip(json.loads(done.stdout)["answers"], expected["answers"], strict=True):
        assert found == pytest.approx(answer, abs=1e-5)
    for file in filter(lambda path: path.is_file(), moved.rglob("*")):
        assert file.suffix in (".json", ".safetensors", ".md")
        assert str(home).encode() not in file.read_bytes(), file
        assert b"hf_secret" not in file.read_bytes(), file


@pytest.mark.parametrize(
    "imports",
    [
        "import isvqa_hf; from transformers import {0}",
        "from transformers import {0}; import isvqa_hf",
    ],
)
def test_auto_classes_open_our_folders(trained, photos, imports):
    script = imports.format("AutoConfig, AutoModelForVisualQuestionAnswering, AutoProcessor")
    script += f"""
import sys
folder, *photos = sys.argv[1:]
inputs = AutoProcessor.from_pretrained(folder)(images=photos, text={QUESTIONS[0]!r})
logits = AutoModelForVisualQuestionAnswering.from_pretrained(folder)(**inputs).logits
print(AutoConfig.from_pretrained(folder).id2label[logits.argmax().item()])
"""
    command = [sys.executable, "-c", script, trained, *photos]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "blue\n"


def test_every_answer_about_a_set_comes_with_the_photos_shares(isvqa, trained, rooms, tmp_path):
    pair = rooms / "7_0.png", rooms / "7_1.png"
    left, right = (
        isvqa("ask", trained, q, *pair, "--json").json["photo_shares"] for q in QUESTIONS
    )
    assert (sum(left), sum(right)) == pytest.approx((1, 1), abs=1e-3)
    assert left[0] > right[0]
    assert f"{right[1]:.0%}  2. 7_1.png" in isvqa("ask", trained, QUESTIONS[1], *pair).err
    assert "share" not in isvqa("ask", trained, QUESTIONS[0], pair[0]).err

    data, files = ["--data", rooms / "train.csv"], [tmp_path / "p.csv", tmp_path / "t.csv"]
    assert isvqa("predict", trained, *data, "--output", files[0], "--table", files[1]).code == 0
    for file in files:
        assert file.read_text().splitlines()[16].endswith(f",{right[0]:.2f}|{right[1]:.2f}")
        assert isvqa("score", "--predictions", file, *data, "--json").json["accuracy"] > 90


def test_the_prior_correction_worked_example(trained, photos):
    plain = IsvqaPredictor.from_pretrained(trained, precision="fp32")
    terms = {"^": Term(9, {"Red": 0.1}), "left": Term(9, {"Red": 0.35, "blue": -1})}
    plain.processor.priors.guesser, plain.processor.calibration = Guesser(terms, {}), None
    corrected = IsvqaPredictor(plain.model, plain.processor, precision="fp32", prior_correction=2)

    def odds(predictor, question):
        scores = {found["answer"]: found["score"] for found in predictor(question, photos)}
        return scores["Red"] / scores["blue"]

    # The wording gives red 0.45 and 0.1, which divide its odds by (1 + 2.25)² and (1 + 0.5)².
    ratios = [odds(plain, question) / odds(corrected, question) for question in QUESTIONS]
    assert ratios == pytest.approx([10.5625, 2.25], rel=1e-3)
    with pytest.raises(IsvqaError, match="calibrated without"):
        IsvqaPredictor.from_pretrained(trained, max_error=0.5, prior_correction=1)
    with pytest.raises(IsvqaError, match="a number from 0"):
        IsvqaPredictor.from_pretrained(trained, prior_correction=-1)
