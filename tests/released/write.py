"""Wrote the files beside it, by running the releases themselves. They are never written again.

    PYTHONPATH=R:R/tests python write.py 3    # R is a checkout of 639ba35
    PYTHONPATH=R:R/tests python write.py 2    # R is a checkout of 42888c4
    PYTHONPATH=R:R/tests python write.py vlm  # The same
    PYTHONPATH=R:R/tests python write.py 1    # R is a checkout of 7229882

Every path is relative, so that none of a machine's ends up in the files.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import conftest
import numpy as np

ROOMS = "--train_file rooms/train.csv"
SMALL = "--text_encoder none --hidden_size 32"
LXMERT = f"{SMALL} --language_layers 1 --cross_layers 1"
VISUALBERT = f"{SMALL} --backbone visualbert --language_layers 1"
BLIP = "--model_name_or_path tiny_blip --no_untuned_fallback"
SHORT = "--max_steps 30 --learning_rate 0.01 --per_device_train_batch_size 8 --precision fp32"
MODELS = {
    "1": {"version_1": f"{ROOMS} {LXMERT} --extractor blobs"},
    "2": {
        "losses": f"{ROOMS} {LXMERT} --extractor blobs --losses score_regularization learned_mixin "
        "--score_fusion add --score_reference blind --score_weight 0.5 --score_margin 0.3 "
        "--mixin_entropy_weight 0.1",
        "count_aware": f"{ROOMS} {LXMERT} --extractor blobs --count_aware --count_hidden_size 8 "
        "--count_aware_placement before --max_count_regions 6 --counting_weight 0",
        "grid": f"{ROOMS} {VISUALBERT} --image_encoder dino --grid_cells 4 "
        "--region_store grid_store",
        "recurrent": f"{ROOMS} {SMALL} --extractor blobs --backbone updown",
        "vlm": f"{ROOMS} --model_name_or_path smolvlm --lora_rank 2",
        "imported": f"{ROOMS} {VISUALBERT} --region_store imported_store",
    },
    "3": {
        "blip": f"{ROOMS} {BLIP} --region_store blip_store",
        "blip_detector": f"{ROOMS} {BLIP} --detector detr",
        "chat": f"{ROOMS} --free_text --model_name_or_path chat_base --lora_rank 2 "
        "--no_untuned_fallback --max_new_tokens 3",
        "box_counter": f"--train_file rooms/counts.csv {SMALL} --backbone boxes "
        "--region_store box_store",
        "student": f"{ROOMS} {LXMERT} --extractor blobs --teacher blip --teacher_questions 1",
    },
}
UNFINISHED = f"{ROOMS} {LXMERT} --extractor blobs --losses learned_mixin {SHORT} --save_steps 10"


def isvqa(command):
    result = conftest.run_isvqa(*command.split())
    assert result.code == 0, result.err


def answers(model, flags=""):
    with tempfile.TemporaryDirectory() as folder:
        data = "--data rooms/asked.csv --precision fp32"
        isvqa(f"predict {model} {data} --output {folder}/found.json {flags}")
        rows = json.loads(Path(folder, "found.json").read_text())
    return [[row["answer"], row["score"]] for row in rows]


class Here:
    """Stands in for pytest's `tmp_path_factory`."""

    def __init__(self, name):
        self.mktemp = lambda _: Path(name)


def write_inputs():
    conftest.write_rooms(Path("rooms"), "train.csv", 9)
    lines = Path("rooms/train.csv").read_text().splitlines(keepends=True)
    Path("rooms/asked.csv").write_text("".join(lines[:9]))
    conftest.tiny_dino.__wrapped__(Here("dino"))
    conftest.tiny_vlm.__wrapped__(Here("smolvlm"))
    random = np.random.default_rng(0)
    with open("features.tsv", "w") as file:
        for photo in sorted(Path("rooms").glob("*.png")):
            arrays = np.array([[0, 0, 16, 24], [8, 6, 32, 12]]), random.random((2, 6))
            coded = [base64.b64encode(array.astype("<f4").tobytes()).decode() for array in arrays]
            print(photo.stem, 32, 24, 2, *coded, sep="\t", file=file)
    isvqa("extract --features features.tsv --region_store imported_store")
    os.remove("features.tsv")


def write_inputs_of_version_3():
    from isvqa_hf.data.label_files import LabelFiles, Row
    from tiny_chats import write_chat_model

    conftest.tiny_blip.__wrapped__(Here("tiny_blip"))
    conftest.tiny_detr.__wrapped__(Here("detr"))
    write_chat_model("idefics3", Path("chat_base"))

    Path("boxes").mkdir()
    Path("boxes/classes.txt").write_text("wall\n")
    lines = ["images,question,answer"]
    for room in range(9):
        boxes = "".join(f"0 0.{2 + 3 * n} 0.5 0.2 0.4\n" for n in range(1 + room % 3))
        for side in (0, 1):
            Path(f"boxes/{room}_{side}.txt").write_text(boxes)
        lines.append(f"{room}_0.png|{room}_1.png,how many walls are there?,{1 + room % 3}")
    Path("rooms/counts.csv").write_text("\n".join(lines) + "\n")
    isvqa("extract --boxes boxes --region_store box_store")

    for room in range(4):
        (folder := Path(f"checklist/photos/room_{room}")).mkdir(parents=True)
        for side in (0, 1):
            shutil.copy(f"rooms/{room}_{side}.png", folder)
    left, right = conftest.QUESTIONS
    Path("checklist/questions.txt").write_text(f"{left}\n{right}\n")
    labels = LabelFiles(Path("checklist/labels.csv"))
    decisions = [
        {left: ("red", "confirmed"), right: ("red", "corrected")},
        {left: ("green", "corrected"), right: ("", "skipped")},
        {left: ("", "undone: blue"), right: ("", "undone: red")},
        {left: ("red", "confirmed"), right: ("green", "confirmed")},
    ]
    for room, decided in enumerate(decisions):
        photos = str(Path(f"checklist/photos/room_{room}").absolute())
        labels.change(photos, room == 3, Row().revision, decided)


def write_unfinished(flags=UNFINISHED, name="unfinished"):
    from isvqa_hf import IsvqaTrainer

    isvqa(f"train {flags} --output_dir unbroken")
    found = answers("unbroken")
    shutil.rmtree("unbroken")
    own_step = IsvqaTrainer.training_step

    def step(trainer, *args):
        if trainer.state.global_step == 15:
            raise KeyboardInterrupt
        return own_step(trainer, *args)

    IsvqaTrainer.training_step = step
    assert conftest.run_isvqa("train", *flags.split(), f"--output_dir={name}").code == 130
    return {"command": f"train {flags} --output_dir {name}", "answers": found}


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    version, record = sys.argv[1], Path("expected.json")
    expected = json.loads(record.read_text()) if record.exists() else {"models": {}}
    if version == "2":
        write_inputs()
    if version == "3":
        write_inputs_of_version_3()
    for name, flags in MODELS.get(version, {}).items():
        isvqa(f"train {flags} {SHORT} --output_dir {name} --save_strategy no")
        store = "".join(flags.partition("--region_store")[1:])
        expected["models"][name] = {"flags": store, "answers": answers(name, store)}
    if version == "2":
        expected["unfinished"] = write_unfinished()
        shutil.rmtree("dino")
        shutil.rmtree("smolvlm")
    if version == "3":
        flags = f"{ROOMS} {BLIP} {SHORT} --save_steps 10"
        expected["unfinished_blip"] = write_unfinished(flags, "unfinished_blip")
        asked = "--photos checklist/photos --questions checklist/questions.txt"
        isvqa(f"predict blip {asked} --table checklist/answers.xlsx")
        adapter = Path("chat/adapter_config.json")  # It names its base model by an absolute path.
        adapter.write_text(adapter.read_text().replace(f"{Path.cwd()}/", ""))
        for folder in ("tiny_blip", "detr", "boxes"):
            shutil.rmtree(folder)
    if version == "vlm":
        conftest.tiny_vlm.__wrapped__(Here("smolvlm"))
        flags = f"{MODELS['2']['vlm']} {SHORT} --save_steps 10 --learning_rate 0.001"
        expected["unfinished_vlm"] = write_unfinished(flags, "unfinished_vlm")
        shutil.rmtree("smolvlm")
    for lock in [*Path().glob("*/.locks"), *Path().glob("*/.*.lock")]:
        shutil.rmtree(lock) if lock.is_dir() else lock.unlink()
    record.write_text(json.dumps(expected) + "\n")
