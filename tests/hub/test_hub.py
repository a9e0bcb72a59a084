"""Publishing, against a mock on loopback; and the model card."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import QUESTIONS
from hub_mock import TOKEN, Repo
from huggingface_hub import ModelCard, constants
from transformers import AutoModel, AutoProcessor, pipeline

from isvqa_hf import (
    IsvqaError,
    IsvqaForQuestionAnswering,
    IsvqaPredictor,
    IsvqaProcessor,
    IsvqaTrainer,
    IsvqaTrainingArguments,
)
from isvqa_hf.utils.model_folder import is_published, published_model_type

FILES = """README.md calibration.json checklist.json config.json extractor/config.json
extractor/model.safetensors guesser.json model.safetensors priors.json processor_config.json
results.json tokenizer.json tokenizer_config.json""".split()


@pytest.fixture
def littered(trained, rooms, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "my model")
    for name in (".env", "notes.json", "extractor/notes.json", "training_args.bin"):
        (folder / name).write_text(TOKEN)
    shutil.copy(rooms / "train.csv", folder)
    return folder


def assert_nothing_leaked(hub, tmp_path):
    sent = b"".join(hub.bodies + [d for repo in hub.repos.values() for d in repo.files.values()])
    for secret in (TOKEN, str(tmp_path.parent), "_0.png", "common_answers"):
        assert secret.encode() not in sent


def test_push_sends_the_listed_files_to_a_private_repository(isvqa, hub, littered, tmp_path):
    assert isvqa("push", littered, "owner/rooms", "--dry_run").out.split() == FILES
    assert not hub.bodies
    assert isvqa("push", littered, "owner/rooms", "--json").json["url"] == f"{hub.url}/owner/rooms"
    assert isvqa("push", littered, "owner/open", "--public").code == 0
    assert [(r.private, sorted(r.files)) for r in hub.repos.values()] == [
        (True, FILES),
        (False, FILES),
    ]
    assert_nothing_leaked(hub, tmp_path)


def test_the_published_card_and_every_loader_work_by_name(isvqa, hub, trained, rooms, tmp_path):
    isvqa("push", trained, "owner/rooms")
    for name, photo in (("photo_1.jpg", "1_0.png"), ("photo_2.jpg", "1_1.png")):
        shutil.copy(rooms / photo, tmp_path / name)
    [snippet] = re.findall(
        r"```python\n(.*?)```", hub.repos["owner/rooms"].files["README.md"].decode(), re.S
    )
    script = f"""{snippet}
print(answers[0]["answer"], *(own["answer"] for own in checklist))
from transformers import AutoModelForVisualQuestionAnswering, AutoProcessor, pipeline
asked = dict(images=photos, text="what color is the left wall?")
model = AutoModelForVisualQuestionAnswering.from_pretrained("owner/rooms")
logits = model(**AutoProcessor.from_pretrained("owner/rooms")(**asked)).logits
print(model.config.id2label[logits.argmax().item()])
pipe = pipeline("image-set-question-answering", "owner/rooms")
print(pipe(question=asked["text"], images=asked["images"])[0]["answer"])
"""
    online = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | online,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.split() == ["green", "green", "Red", "green", "green"], done.stderr


@pytest.mark.parametrize("step", ["create", "lfs_put", "commit"])
def test_a_failed_upload_leaves_the_model_whole_and_its_retry_works(isvqa, hub, littered, step):
    before = {path: path.read_bytes() for path in littered.rglob("*") if path.is_file()}
    hub.refuses = step
    message = isvqa("push", littered, "owner/rooms").error
    assert not any(repo.files for repo in hub.repos.values())
    assert before == {path: path.read_bytes() for path in littered.rglob("*") if path.is_file()}
    hub.refuses = None
    assert isvqa(*shlex.split(message.partition("run: isvqa ")[2])).code == 0
    assert sorted(hub.repos["owner/rooms"].files) == FILES


def test_push_to_hub_after_training(isvqa, hub, quick, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    flags = ["train", *quick, "--text_encoder", tiny_bert, "--push_to_hub", "--hub_token", TOKEN]
    assert "no name on the Hub" in isvqa(*flags, "--output_dir", tmp_path / "a b").error
    result = isvqa(*flags, "--output_dir", tmp_path / "rooms", "--save_steps", 2)
    assert f"published at {hub.url}/owner/rooms" in result.out
    assert hub.repos["owner/rooms"].private
    assert {"README.md", "results.json"} < hub.repos["owner/rooms"].files.keys() < {*FILES}
    assert_nothing_leaked(hub, tmp_path)
    assert not any(TOKEN.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_a_models_push_drops_the_scores_of_other_weights(hub, littered, tmp_path):
    model = IsvqaForQuestionAnswering.from_pretrained(littered)
    model.push_to_hub("owner/rooms")
    repo = hub.repos["owner/rooms"]
    assert (repo.private, sorted(repo.files)) == (True, FILES)
    assert b"images swapped" in repo.files["README.md"]

    with torch.no_grad():
        model.head.classifier.bias += 1
    model.save_pretrained(tmp_path / "copy", push_to_hub=True, repo_id="owner/rooms")
    assert {*FILES} - repo.files.keys() == {"results.json", "calibration.json"}
    assert b"no validation scores" in repo.files["README.md"]
    assert_nothing_leaked(hub, tmp_path)


def test_a_new_model_is_pushed_with_a_processor_or_not_at_all(hub, trained, tmp_path):
    model = IsvqaForQuestionAnswering.from_backbone(trained)
    with pytest.raises(IsvqaError, match="Pass processor="):
        model.push_to_hub("owner/rooms")
    args = IsvqaTrainingArguments(str(tmp_path), push_to_hub=True, hub_model_id="owner/rooms")
    trainer = IsvqaTrainer(model, args, processing_class=IsvqaProcessor.from_pretrained(trained))
    assert not hub.repos
    (tmp_path / ".env").write_text(TOKEN)
    trainer.save_model()
    assert hub.repos["owner/rooms"].private
    assert "extractor/model.safetensors" in hub.repos["owner/rooms"].files
    assert_nothing_leaked(hub, tmp_path)


def test_the_card_has_valid_metadata_and_keeps_users_text_as_text(
    isvqa, quick, tiny_bert, tmp_path, monkeypatch
):
    cached = tmp_path / "cache" / "models--owner--bert"
    shutil.copytree(tiny_bert, cached / "snapshots" / ("0" * 40))
    (cached / "snapshots" / ("0" * 40) / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    name = "rooms\n---\n<script>{{ 7 * 7 }} [x](y)"
    flags = ["--text_encoder", "owner/bert", "--losses", "rubi", "--output_dir", tmp_path / "m"]
    result = isvqa("train", *quick, *flags, "--dataset_name", name, "--dataset_license", "CC BY")
    assert result.code == 0, result.err

    card = ModelCard.load(tmp_path / "m" / "README.md")
    assert card.data.base_model == "owner/bert"
    assert card.data.pipeline_tag == "visual-question-answering"
    figures = {found.metric_name: found.metric_value for found in card.data.eval_results}
    printed = re.findall(r"^ +([\d.]+)  (\w.+?)(?: \(95%.*)?$", result.out, re.M)
    assert figures == {label: float(figure) for figure, label in printed}
    assert {"accuracy", "guessing from the wording"} < figures.keys()
    assert r"Data: rooms --- \<script\>{{ 7 \* 7 }} \[x\](y)" in card.text
    assert "`owner/bert`. Its licence: cc-by-nc-4.0" in card.text
    assert all(words in card.text for words in ("licence: CC BY", "Methods: `rubi`", "## Limits"))


@pytest.fixture
def waits(monkeypatch, tmp_path):
    """The seconds that the client would have slept. It also starts from an empty cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("time.sleep", (seconds := []).append)
    return seconds


@pytest.fixture
def ask(isvqa, hub, trained, rooms, waits):
    assert isvqa("push", trained, "owner/rooms").code == 0
    return lambda: isvqa("ask", "owner/rooms", QUESTIONS[0], rooms / "1_0.png")


@pytest.mark.parametrize("step", ["create", "preupload", "commit"])
def test_an_upload_waits_as_long_as_a_busy_hub_asks(isvqa, hub, trained, waits, step):
    hub.busy[step] = [503, 429]
    assert isvqa("push", trained, "owner/rooms").code == 0
    assert sorted(hub.repos["owner/rooms"].files) == FILES
    assert len([seconds for seconds in waits if seconds >= 7]) == 2


def test_a_refused_upload_gives_the_hubs_reason(isvqa, hub, trained, waits):
    hub.refuses = "commit"
    assert "(403: Refused.)" in isvqa("push", trained, "owner/rooms").error
    assert not any(seconds >= 1 for seconds in waits)
    hub.busy["create"] = [503] * 9
    assert "(503: Slow down.)" in isvqa("push", trained, "owner/rooms").error
    assert len(hub.busy["create"]) == 3


@pytest.mark.parametrize("step", ["info", "resolve"])
def test_a_download_outlasts_a_busy_hub(ask, hub, step):
    hub.busy[step] = [503, 429]
    assert ask().code == 0
    assert not hub.busy[step]


def test_a_dropped_download_gets_a_message_and_can_be_repeated(ask, hub):
    hub.drops = "model.safetensors"
    assert "The download broke off" in ask().error
    hub.drops = None
    assert ask().code == 0


def test_a_gated_model_is_not_called_missing(ask, hub):
    hub.repos["owner/rooms"].gated = True
    assert "It is gated" in ask().error


def test_the_same_holds_for_a_pretrained_start(isvqa, hub, quick, tiny_bert, waits, tmp_path):
    files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}
    hub.repos["owner/bert"] = Repo(False, files, gated=True)
    train = ["train", *quick, "--text_encoder", "owner/bert", "--output_dir", tmp_path / "model"]
    assert "It is gated" in isvqa(*train).error
    hub.repos["owner/bert"].gated, hub.drops = False, "model.safetensors"
    assert "The download broke off" in isvqa(*train).error
    hub.busy["resolve"], hub.drops = [503, 429], None
    assert isvqa(*train).code == 0


@pytest.mark.parametrize("where", [{"revision": "second"}, {"subfolder": "runs/best"}])
def test_a_branch_or_a_subfolder_is_read_back(isvqa, hub, trained, rooms, waits, where):
    assert isvqa("push", trained, "owner/rooms", "--revision", "second").code == 0
    repo = hub.repos["owner/rooms"]
    assert not repo.files
    repo.files = {f"runs/best/{n}": data for n, data in repo.branches["second"].files.items()}
    photos = [str(rooms / "1_0.png"), str(rooms / "1_1.png")]
    expected = IsvqaPredictor.from_pretrained(trained)(QUESTIONS[0], photos)

    assert published_model_type("owner/rooms", **where) == "isvqa"
    fetched = Path(constants.HF_HUB_CACHE).glob("*/snapshots/**/*.*")
    assert [path.name for path in fetched] == ["config.json"]
    assert IsvqaPredictor.from_pretrained("owner/rooms", **where)(QUESTIONS[0], photos) == expected
    model = AutoModel.from_pretrained("owner/rooms", **where)
    inputs = AutoProcessor.from_pretrained("owner/rooms", **where)(photos, QUESTIONS[0])
    assert model.config.answers[model(**inputs).logits.argmax()] == "green"
    model.push_to_hub("owner/copy")
    assert sorted(hub.repos["owner/copy"].files) == FILES
    if "revision" in where:
        pipe = pipeline("image-set-question-answering", "owner/rooms", **where)
        assert pipe(question=QUESTIONS[0], images=photos)[0]["answer"] == "green"
        with pytest.raises(IsvqaError, match="no such revision"):
            IsvqaPredictor.from_pretrained("owner/rooms", revision="third")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("owner/rooms.v2", "owner/rooms.v2"),
        ("https://huggingface.co/datasets/owner/rooms/tree/main", "owner/rooms"),
        ("https://example.org/data/rooms?v=2", "example.org-data-rooms-v-2"),
        ("v1.0/rooms", "v1.0-rooms"),
        ("部屋", "unnamed"),
    ],
)
def test_any_dataset_name_gives_a_card_that_the_hub_takes(
    isvqa, hub, quick, tmp_path, name, expected
):
    assert isvqa("train", *quick, "--output_dir", tmp_path, "--dataset_name", name).code == 0
    assert ModelCard.load(tmp_path / "README.md").data.eval_results[0].dataset_type == expected
    assert isvqa("push", tmp_path, "owner/rooms").code == 0


def test_a_plug_ins_extractor_is_published_and_nothing_else_beside_it(isvqa, littered):
    wanted = ["extractor/own/preprocessor_config.json", "extractor/own/tower/model.safetensors"]
    unwanted = ["extractor/own/notes.json", "extractor/a/b/c/config.json", "old/config.json"]
    for name in wanted + unwanted:
        (littered / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(littered / "model.safetensors", littered / name)
    assert isvqa("push", littered, "owner/rooms", "--dry_run").out.split() == sorted(FILES + wanted)
    assert [*filter(is_published, wanted + unwanted)] == wanted


def test_a_word_of_few_rows_is_in_no_file_that_is_uploaded(isvqa, hub, quick, rooms, tmp_path):
    table = tmp_path / "train.csv"
    table.write_text(
        (rooms / "train.csv").read_text() + "0_0.png,whose is szczepanski's wall,Red\n"
    )
    flags = ["--train_file", table, "--image_root", rooms, "--validation_fraction", 0]
    assert isvqa("train", *quick, *flags, "--output_dir", tmp_path / "m").code == 0
    assert "szczepanski" in (tmp_path / "m" / "tokenizer.json").read_text()
    assert isvqa("push", tmp_path / "m", "owner/private").code == 0

    fetched = IsvqaPredictor.from_pretrained("owner/private")
    files = [path for path in fetched.folder.rglob("*") if path.is_file()]
    assert not [path.name for path in files if b"szczepanski" in path.read_bytes()]
    asked = "what color is the left wall", rooms / "0_0.png"
    assert fetched(*asked) == IsvqaPredictor.from_pretrained(tmp_path / "m")(*asked)


def test_the_code_on_a_chat_models_card_runs(isvqa, tiny_chat, rooms, tmp_path, monkeypatch):
    flags = ["--free_text", "--model_name_or_path", tiny_chat("idefics3"), "--max_steps", 1]
    flags += ["--train_file", rooms / "validation.csv", "--validation_fraction", 0]
    result = isvqa("train", *flags, "--output_dir", folder := tmp_path / "path/to/this/folder")
    assert result.code == 0, result.err
    monkeypatch.chdir(tmp_path)
    for side in (0, 1):
        shutil.copy(rooms / f"1_{side}.png", f"photo_{side + 1}.jpg")
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S):
        exec(snippet, names)
    assert [answer["question"] for answer in names["checklist"]] == list(QUESTIONS)
    kind = names["predictor"].checklist.kind_of(QUESTIONS[0])
    prompt = names["predictor"].prompting.wording(QUESTIONS[0], (), kind)
    assert names["content"][-1]["text"] == prompt
    assert isinstance(names["reply"], str)
