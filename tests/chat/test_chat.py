"""Stored image tokens and a shared prefix give what transformers' plain computation gives."""

import logging
import shutil
from dataclasses import replace

import pytest
import torch
import transformers as hf
from PIL import Image
from tiny_chats import FAMILIES, with_reasoning

from isvqa_hf import ChatPredictor, Example, IsvqaError
from isvqa_hf.chat.batches import TowerExtractor, Turn
from isvqa_hf.chat.loading import weights_dtype, with_new_adapters
from isvqa_hf.chat.model import EXACT_FAMILIES, Writing
from isvqa_hf.chat.processor import processor_class

SIZES = [(16, 16), (40, 16), (16, 32)]
ASKED = [
    ((0, 1), "what color is the left wall?", "Red"),
    ((2,), "what?", "green and blue"),
    ((0, 1), "is the right wall a very brief color?", "blue"),
    ((1, None, 2), "what is left?", "wall"),
]
SWITCHES = dict.fromkeys(["idefics3", "smolvlm"], "do_image_splitting")
SWITCHES["internvl"] = "crop_to_patches"
CASES = [*((family, False) for family in FAMILIES), ("idefics3", True), ("internvl", True)]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    torch.manual_seed(0)
    for number, (width, height) in enumerate(SIZES):
        pixels = torch.randint(256, (height, width, 3)).byte().numpy()
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return [
        Example(
            str(n),
            question,
            tuple(None if v is None else f"{folder}/{v}.png" for v in views),
            (answer,),
        )
        for n, (views, question, answer) in enumerate(ASKED)
    ]


def plain_inputs(folder, example, tiles, wording=None, answer=None):
    """One question alone, as the model's own documentation would ask it."""
    content = []
    for number, path in enumerate(example.images, 1):
        label = [{"type": "text", "text": f"Photo {number}:"}] if len(example.images) > 1 else []
        content += [*label, {"type": "image", "image": Image.open(path)}] if path else []
    wording = wording or f"{example.question}\nGive a very brief answer."
    messages = [{"role": "user", "content": [*content, {"type": "text", "text": wording}]}]
    if answer:
        messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    config = hf.AutoConfig.from_pretrained(folder)
    switch = SWITCHES.get(config.model_type)
    processor = processor_class(config).from_pretrained(folder)
    return processor, processor.apply_chat_template(
        messages,
        add_generation_prompt=not answer,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={switch: tiles} if switch else {},
    )


def load(folder, **prompting):
    """As a taught model, whose replies count though random weights never end one."""
    ours = ChatPredictor.from_pretrained(folder, "cpu", "fp32", prompting=prompting)
    ours.processor.is_taught = True
    return ours


def test_every_family_on_the_quick_path_is_tested():
    assert set(EXACT_FAMILIES) < set(FAMILIES)


@pytest.mark.parametrize(("family", "tiles"), CASES)
def test_the_loss_and_its_gradients_are_the_plain_ones(tiny_chat, examples, family, tiles):
    ours = load(folder := tiny_chat(family), image_tiles=tiles)
    assert ours.model.reads_stored_tokens == (family != "vipllava")
    stock = with_new_adapters(ours.model.stock, 2, None).get_base_model()
    adapters = {name: p for name, p in stock.named_parameters() if p.requires_grad}
    assert len(adapters) == 2 * 7 * 2  # Two layers of seven, and none in the tower.
    for weights in adapters.values():
        weights.data.normal_(std=0.1)
    turns = [
        Turn(ours.prompting.wording(e.question), e.images, "", ours.processor.reply(e.answers[0]))
        for e in examples
    ]
    loss = ours.model(**ours.batches_for(examples, None)[0](turns)).loss

    total, count = 0, 0
    for example in examples:
        start = plain_inputs(folder, example, tiles)[1]["input_ids"].shape[1]
        _, inputs = plain_inputs(folder, example, tiles, answer=example.answers[0])
        if "llava" in family:  # In place of its template's last space.
            inputs["input_ids"][0, -1] = 2
        labels = inputs["input_ids"].clone()
        labels[:, :start] = -100
        total = total + stock(**inputs, labels=labels).loss * (labels.shape[1] - start)
        count += labels.shape[1] - start
    torch.testing.assert_close(loss, total / count, atol=1e-5, rtol=1e-5)
    found, expected = (torch.autograd.grad(x, [*adapters.values()]) for x in (loss, total / count))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("family", "tiles"), CASES)
def test_it_writes_and_picks_what_transformers_does(tiny_chat, examples, family, tiles):
    ours = load(folder := tiny_chat(family), image_tiles=tiles, max_new_tokens=6)
    stock = hf.AutoModelForImageTextToText.from_pretrained(folder)
    options = ("Red", "green", "blue")
    found = ours.predict([*examples, *(replace(e, options=options) for e in examples)])
    assert len({row["answer"] for row in found[:4]}) > 2
    for example, written, picked in zip(examples, found[:4], found[4:], strict=True):
        processor, inputs = plain_inputs(folder, example, tiles)
        ends = [2] if "llava" in family else [2, 4]
        output = stock.generate(
            **inputs,
            max_new_tokens=6,
            eos_token_id=ends,
            output_logits=True,
            return_dict_in_generate=True,
        )
        said = output.sequences[0, inputs["input_ids"].shape[1] :]
        text = processor.decode(said, skip_special_tokens=True).strip()
        assert written["answer"] == text.removesuffix(".")
        chance = torch.cat(output.logits).softmax(1).amax(1).prod().item()
        assert written["score"] == pytest.approx(chance, rel=1e-3)

        wording = f"{example.question}\nA. Red\nB. green\nC. blue\nAnswer with the letter."
        logits = stock(**plain_inputs(folder, example, tiles, wording)[1]).logits[0, -1]
        lead = " " * ("llava" in family)
        letters = [processor.tokenizer.encode(lead + letter)[-1] for letter in "ABC"]
        chances = logits[letters].softmax(0)
        assert picked["answer"] == options[chances.argmax()]
        assert picked["score"] == pytest.approx(chances.max().item(), abs=1e-4)
    photos = [path and Image.open(path) for path in examples[3].images]
    [alone] = ours(examples[3].question, photos)
    assert alone == {"answer": found[3]["answer"], "score": pytest.approx(found[3]["score"], 1e-3)}


def test_a_reply_that_ends_early_leaves_the_others_unchanged(tiny_chat, examples):
    ours = load(tiny_chat("gemma3"), max_new_tokens=6)
    turns = [Turn(e.question, e.images, "") for e in examples]
    batch = ours.batches_for(examples, None)[0](turns)
    with torch.no_grad():
        whole = [reply.token_ids for reply in ours.model.write(6, **batch)]
        ours.model.end_ids = [end := whole[0][1]]
        cut = [reply.token_ids for reply in ours.model.write(6, **batch)]
    assert cut == [ids[: [*ids, end].index(end)] for ids in whole]
    assert max(map(len, cut)) == 6


def test_the_tower_runs_once_for_each_photo(tiny_chat, examples, tmp_path, monkeypatch):
    calls, run = [], TowerExtractor.__call__
    monkeypatch.setattr(TowerExtractor, "__call__", lambda *a: calls.append(a) or run(*a))
    first, second = (load(tiny_chat("qwen2_5_vl")).predict(examples, tmp_path) for _ in range(2))
    assert first == second
    assert sorted(len(run(*call).features) for call in calls) == [4, 8, 10]
    with pytest.raises(IsvqaError, match="Choose another --region_store"):
        load(tiny_chat("qwen2_5_vl"), image_size=20).predict(examples, tmp_path)


def test_the_log_names_the_plain_path(tiny_chat, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("isvqa_hf"), "propagate", True)
    with caplog.at_level(logging.INFO, "isvqa_hf"):
        load(tiny_chat("vipllava"))
    assert "plain path" in caplog.text


@pytest.mark.parametrize("family", ["idefics3", "vipllava"])
def test_a_question_cannot_hold_a_photo_or_end_its_turn(tiny_chat, examples, family):
    ours = load(tiny_chat(family), max_new_tokens=2)
    marks = set(range(6))
    quoting, plain = (
        [n for n in ours.processor.token_ids(ours.processor.prompt(text, [0])) if n in marks]
        for text in ("is <image> <end><turn></s> red?", "is it red?")
    )
    assert quoting == plain
    assert ours("is <image> red?", examples[1].images)


@pytest.mark.parametrize("family", ["idefics3", "vipllava"])
def test_a_prompt_that_the_model_cannot_hold_is_refused(tiny_chat, examples, family):
    ours = load(tiny_chat(family))
    ours.processor.config.text_config.max_position_embeddings = 20
    with pytest.raises(IsvqaError, match=r"data: .* reads at most 20"):
        ours.predict(examples)


@pytest.mark.parametrize(
    ("own", "precision", "device", "is_auto", "expected"),
    [
        ("bfloat16", "bf16", "cuda", True, "bfloat16"),
        ("bfloat16", "bf16", "cpu", True, "bfloat16"),
        ("bfloat16", "fp32", "cpu", True, "float32"),
        ("bfloat16", "fp32", "cuda", True, "float32"),
        ("float16", "fp32", "cuda", True, "float16"),
        ("float16", "fp32", "cuda", False, "float32"),
        ("float16", "bf16", "cuda", False, "bfloat16"),
        ("float16", "fp32", "cpu", True, "float32"),
        ("float32", "bf16", "cuda", True, "float32"),
    ],
)
def test_weights_keep_their_dtype_where_the_device_has_it(
    own, precision, device, is_auto, expected
):
    found = weights_dtype(getattr(torch, own), precision, torch.device(device), is_auto)
    assert found == getattr(torch, expected)


def test_bfloat16_tokens_come_back_from_the_store_unchanged(tiny_chat, examples, tmp_path):
    folder = tiny_chat("llava")
    hf.AutoModelForImageTextToText.from_pretrained(folder).bfloat16().save_pretrained(tmp_path)
    hf.AutoProcessor.from_pretrained(folder).save_pretrained(tmp_path)
    ours = ChatPredictor.from_pretrained(tmp_path, "cpu", "bf16")
    assert ours.model.stock.dtype == torch.bfloat16
    batch = ours.batches_for(examples, None)[0]([Turn("?", examples[1].images, "")])
    pixels = plain_inputs(folder, examples[1], False)[1]["pixel_values"].bfloat16()
    [expected] = ours.model.stock.model.get_image_features(pixels).pooler_output
    assert torch.equal(batch["image_tokens"], expected)
    assert len(ours.predict(examples)) == 4


def test_the_tower_follows_the_precision_and_stores_the_model_s_dtype(tiny_chat, examples):
    exact, rounded = (
        ChatPredictor.from_pretrained(tiny_chat("llava"), "cpu", precision)
        .tower(examples[1].images[0])
        .features
        for precision in ("fp32", "bf16")
    )
    assert exact.dtype == rounded.dtype == "float32"
    assert 0 < abs(exact - rounded).max() < 0.05 * abs(exact).max()


def test_the_plain_path_makes_logits_only_for_the_answers(tiny_chat, examples):
    ours, sizes = load(tiny_chat("vipllava")), []
    head = ours.model.stock.get_output_embeddings()
    head.register_forward_hook(lambda _, given, logits: sizes.append(logits.shape[:-1].numel()))
    ours.predict([replace(example, options=("Red", "blue")) for example in examples])
    assert sizes == [4]


def scripted(folder, reply, monkeypatch, **prompting):
    """An untuned model that writes `reply` as far as it may, each token with a chance of 0.5."""
    ours = ChatPredictor.from_pretrained(folder, "cpu", "fp32", prompting=prompting)
    ids, limits = ours.processor.tokenizer.encode(reply, add_special_tokens=False), []

    def write(most, input_ids, **_):
        limits.append(most)
        return [Writing(ids[:most], [0.5] * min(len(ids) + 1, most))] * len(input_ids)

    def answer_logits(input_ids, **_):
        return torch.eye(len(ours.processor.tokenizer))[[ids[0]] * len(input_ids)]

    monkeypatch.setattr(ours.model, "write", write)
    monkeypatch.setattr(ours.model, "answer_logits", answer_logits)
    return ours, limits


THOUGHT = "what color is the wall? " * 20


def test_a_model_that_reasons_gets_the_room_to(tiny_chat, examples, tmp_path, monkeypatch):
    folder, photos = tiny_chat("idefics3"), examples[1].images
    ours, limits = scripted(folder, f"<think>{THOUGHT}</think>B", monkeypatch)
    assert ours("what?", photos) == [{"answer": "B", "score": 0.25}]  # Its one token, and the end.
    assert ours("what?", photos, options=["Red", "blue"])[0]["answer"] == "blue"
    assert limits == [32, 8192, 8192]

    insists = with_reasoning(shutil.copytree(folder, tmp_path / "m"), has_switch=False)
    ours, limits = scripted(insists, f"{THOUGHT}</think>B", monkeypatch)
    assert ours("what?", photos, options=["Red", "blue"])[0]["answer"] == "blue"
    assert limits == [8192]


@pytest.mark.parametrize(
    ("reply", "prompting"), [(THOUGHT, {}), (f"<think>{THOUGHT}", {"max_new_tokens": 32})]
)
def test_a_reply_that_is_cut_off_is_no_answer(tiny_chat, examples, monkeypatch, reply, prompting):
    ours, limits = scripted(tiny_chat("idefics3"), reply, monkeypatch, **prompting)
    [found] = ours.predict(examples[:1])
    assert (found["answer"], found["unusable"], limits) == ("", "cut off", [32])


def test_a_model_that_strays_from_a_list_picks_from_it(tiny_chat, examples):
    ours, photos = load(tiny_chat("idefics3"), max_new_tokens=2), examples[1].images
    assert ours("what? [pear | plum]", photos) == ours("what?", photos, options=["pear", "plum"])
