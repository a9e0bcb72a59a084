import json
import re
import shutil

import pytest
from conftest import QUESTIONS
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import Example
from isvqa_hf.cli import main
from isvqa_hf.data.predictions import read_predictions, write_predictions


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "t.csv: the file is empty"),
        ("image,answer\n0_0.png,x", "no 'question' column"),
        ("image,question\n0_0.png,q", "'answer' or 'answers' column"),
        ("image,question,answer\n0_0.png,q,x\n1_0.png,q,", "t.csv, row 3: the answer is blank"),
        ("image,question,answer\n0_0.png,q,x\nno.png,q,y", "t.csv, row 3: there is no photo"),
        ("image,question,answer\n0_0.png,q,x\n1_0.png,q,X", "two different answers"),
    ],
)
def test_bad_data_stops_training_before_anything_is_fetched(isvqa, rooms, tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    flags = ["--train_file", tmp_path / "t.csv", "--image_root", rooms]
    assert message in isvqa("train", *flags, "--output_dir", tmp_path / "out").error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--learning_rat", 1], "Did you mean --learning_rate?"),
        (["--backbone", "lxmret"], "invalid choice"),
        (["--max_steps", "many"], "invalid int value: 'many'"),
        (["--validation_fraction", 10], "from 0 to below 1"),
        (["--validation_file", "absent.csv"], "no such file"),
        (["--per_device_train_batch_size", 0], "1 or more"),
        (["--hidden_size", 50], "multiple of 32"),
        (["--model_name_or_path", "absent"], "absent cannot be loaded"),
        (["--resume_from_checkpoint", "absent"], "whole checkpoint"),
        (["--push_to_hub", "--hub_model_id", "a/b/c"], "no name on the Hub"),
        (["--bf16", "--fp16", "--precision", "auto"], "At most one"),
        (["--answer_list", "answers.txt"], "--model_name_or_path"),
        (["--image_encoder", "facebook/dinov2-small"], "--extractor grid"),
    ],
)
def test_bad_flags(isvqa, quick, tmp_path, flags, message):
    assert message in isvqa("train", *quick, "--output_dir", tmp_path / "out", *flags).error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("sed: 1", "r.yaml: There is no setting --sed. Did you mean --seed?"),
        ("seed: [1", "not valid YAML"),
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("a: &a [x]\nb: [*a, *a]", "aliased"),
        ("- seed", "lines of `setting: value`"),
    ],
)
def test_bad_recipes(isvqa, quick, tmp_path, recipe, message):
    (tmp_path / "r.yaml").write_text(recipe)
    assert message in isvqa("train", tmp_path / "r.yaml", *quick, "--output_dir", tmp_path).error


@pytest.mark.parametrize("name", ["model.safetensors", "README.md"])
def test_training_overwrites_nothing(isvqa, quick, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"already holds {name}" in isvqa("train", *quick, "--output_dir", tmp_path).error
    assert "not a folder" in isvqa("train", *quick, "--output_dir", tmp_path / name / "x").error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unfinished_run_points_at_its_newest_checkpoint(isvqa, quick, tmp_path):
    for step in (100, 90):
        (tmp_path / f"checkpoint-{step}").mkdir()
    assert isvqa("train", *quick, "--output_dir", tmp_path).error.endswith("checkpoint-100.\n")


def test_folders_that_are_no_model(isvqa, trained, rooms, tiny_bert, tmp_path):
    def error(folder):
        return isvqa("ask", folder, "q", rooms / "0_0.png").error

    assert "no such model folder" in error(tmp_path / "absent")
    assert "not an isvqa_hf model" in error(tmp_path)
    assert "not an isvqa_hf model" in error(tiny_bert)
    copy = shutil.copytree(trained, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes(b"cut")
    assert "cannot be loaded" in error(copy)
    (copy / "tokenizer.json").unlink()
    assert "lacks tokenizer.json" in error(copy)
    (copy / "config.json").write_text('{"model_type": "isvqa", "format_version": 99}')
    assert "Upgrade isvqa_hf" in error(copy)


def test_misspelt_flag_of_another_command(isvqa):
    assert "Did you mean --predictions?" in isvqa("score", "--prediction", "p", "--data", "d").error


def test_ask_prints_scores_and_answers(isvqa, trained, rooms):
    result = isvqa(
        "ask", trained, QUESTIONS[1], rooms / "47_0.png", rooms / "47_1.png", "--top_k", 1
    )
    score, answer = result.out.split()
    assert (float(score) > 0.5, answer) == (True, "Red")


def test_predict_needs_no_answers_and_keeps_repeated_ids(isvqa, trained, rooms, tmp_path):
    rows = [f"{id_},47_0.png|47_1.png,{QUESTIONS[n]}" for id_, n in [(7, 1), ("007", 0), (7, 0)]]
    data, output = tmp_path / "data.csv", tmp_path / "new" / "p.json"
    data.write_text("\n".join(["question_id,images,question", *rows]))
    flags = ["predict", trained, "--data", data, "--image_root", rooms, "--output"]
    for _ in range(2):  # An earlier prediction file may be replaced.
        assert isvqa(*flags, output, "--json").json["count"] == 3
    found = [(row["question_id"], row["answer"]) for row in json.loads(output.read_text())]
    assert found == [(7, "Red"), ("007", "blue"), (7, "blue")]

    before = data.read_text()
    assert "not a prediction file" in isvqa(*flags, data).error
    assert data.read_text() == before


def test_swapped_images_lower_the_score(isvqa, trained, rooms, tmp_path):
    data, output = ["--data", rooms / "validation.csv"], tmp_path / "p.json"
    isvqa("predict", trained, *data, "--output", output, "--swap_images")
    assert isvqa("score", *data, "--predictions", output, "--json").json["accuracy"] < 60


@pytest.fixture
def score(isvqa, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text(
        "question_id,image,question,answer\n1,a,how many?,2\n2,a,what color?,red\n1,b,how many?,3\n"
    )

    def score(pairs, *flags):
        rows = [{"question_id": id_, "answer": answer} for id_, answer in pairs]
        (tmp_path / "p.json").write_text(json.dumps(rows))
        return isvqa("score", "--predictions", tmp_path / "p.json", "--data", data, *flags)

    return score


def test_score_matches_by_id_and_occurrence(score, tmp_path):
    pairs = [("2.0", "blue"), (1, "two"), (1, "3.0")]
    result = score(pairs, "--json").json
    assert (result["accuracy"], result["count"]) == (pytest.approx(200 / 3), 3)
    assert (result["accuracy_rule"], result["lp_score"]) == ("exact", None)
    assert result["per_kind"]["count questions"] == {"accuracy": 100, "lp_score": None, "count": 2}
    text = score(pairs, "--train_file", tmp_path / "data.csv").out
    assert "66.67  accuracy" in text
    assert "0.00  LP score" in text


def test_score_never_uses_a_subset(score):
    message = score([(1, "2"), (2, "red"), (9, "x")]).error
    assert "without a prediction: 1 (such as id 1)" in message
    assert "without a question: 1 (such as id 9)" in message


def test_exported_cells_cannot_be_formulas(tmp_path):
    rows = [
        {"question_id": "@a", "answer": "=1+1", "score": 1},
        {"question_id": 1, "answer": "-5", "score": 1},
    ]
    write_predictions(tmp_path / "p.csv", rows)
    assert (tmp_path / "p.csv").read_text("utf-8-sig").splitlines()[1:] == ["'@a,'=1+1,1", "1,-5,1"]


@given(answer=st.text("'=-+@1a,\"é;", min_size=1), suffix=st.sampled_from([".csv", ".json"]))
def test_exports_read_back_exactly(tmp_path_factory, answer, suffix):
    path = tmp_path_factory.getbasetemp() / f"export{suffix}"
    write_predictions(path, [{"question_id": answer, "answer": answer, "score": 0.5}])
    assert read_predictions(path, [Example(answer, "q", ("a",))]) == [answer]


def test_the_short_help_names_a_dozen_real_flags_and_the_long_one_all(isvqa, capsys):
    from isvqa_hf.training.parsing import training_parser

    shown = re.findall(r"^  (--\S+)", isvqa("train", "--help").out, re.M)
    assert len(shown) == 13
    training_parser().require_known(shown)
    with pytest.raises(SystemExit):
        main(["train", "--help-all"])
    assert "--gradient_accumulation_steps" in capsys.readouterr().out
