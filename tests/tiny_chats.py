"""Tiny random chat models of several families, each with a processor and template like its own."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from isvqa_hf.chat.processor import processor_class

_TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
_TEXT |= {"num_hidden_layers": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
_VISION = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
_VISION |= {"num_hidden_layers": 2, "image_size": 16, "patch_size": 4, "initializer_range": 0.2}
_SIDE = {"height": 16, "width": 16}
_WORDS = """what color is the left right wall? Red green blue Photo 1: 2: user assistant model
Give a very brief answer. Answer with the letter.\n\n\n\nA. B. C. A B C"""


def _tokenizer(adds_start=False, **marks):
    """Byte-level, with merges across spaces and line breaks as real ones have."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<s>", "</s>", "<turn>", "<end>", *marks.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([_WORDS], trainer)
    if adds_start:
        backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return hf.TokenizersBackend(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=marks,
        model_input_names=["input_ids", "attention_mask"],
    )


def _template(image, start=""):
    return (
        start + "{% for m in messages %}<turn>{{ m.role }}{{ '\n' }}{% for part in m.content %}"
        "{{ part.text | trim if part.type == 'text' else '" + image + "' }}{% endfor %}"
        "<end>{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<turn>assistant{{ '\n' }}{% endif %}"
    )


# Its images come before all text, and nothing ends its answer.
_LLAVA_TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: "
    "{% for _ in m.content | selectattr('type', 'eq', 'image') %}<image>{{ '\n' }}{% endfor %}"
    "{% for part in m.content | selectattr('type', 'eq', 'text') %}{{ part.text }} {% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)


def with_reasoning(folder, has_switch):
    """Qwen3.5's template can switch reasoning off, and that of Qwen3-VL-Thinking cannot."""
    file, turn = folder / "chat_template.jinja", "<turn>assistant{{ '\n' }}"
    opened, empty = "{{ '<think>\n' }}", "{{ '<think>\n\n</think>\n\n' }}"
    switch = "{% if enable_thinking is false %}" + empty + "{% else %}" + opened + "{% endif %}"
    template = file.read_text().replace(turn, turn + (switch if has_switch else opened))
    parts = "{% for part in m.content %}"
    file.write_text(
        template.replace(parts, "{% if m.role == 'assistant' %}" + empty + "{% endif %}" + parts)
    )
    return folder


def _text(kind, tokenizer, **more):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return _TEXT | ids | {"model_type": kind, "vocab_size": len(tokenizer)} | more


def idefics3(config_class=hf.Idefics3Config, images_class=hf.Idefics3ImageProcessorPil):
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer = _tokenizer(**{f"mark_{n}_token": mark for n, mark in enumerate(marks)})
    config = config_class(
        text_config=_text("llama", tokenizer),
        vision_config=_VISION,
        image_token_id=5,
        pad_token_id=0,
    )
    images = images_class(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    template = _template("<image>", "<s>")
    return config, hf.Idefics3Processor(images, tokenizer, 4, chat_template=template)


def smolvlm():
    return idefics3(hf.SmolVLMConfig, hf.SmolVLMImageProcessorPil)


def llava(config_class=hf.LlavaConfig, **more):
    tokenizer = _tokenizer(adds_start=True, image_token="<image>")
    config = config_class(
        text_config=_text("llama", tokenizer),
        vision_config=_VISION | {"model_type": "clip_vision_model"},
        image_token_index=5,
        **more,
    )
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=_SIDE)
    return config, hf.LlavaProcessor(
        images, tokenizer, 4, "default", _LLAVA_TEMPLATE, num_additional_image_tokens=1
    )


def vipllava():
    """A family that takes the plain path."""
    return llava(hf.VipLlavaConfig, vision_feature_layers=[-1, -2])


def gemma3():
    """Its window is shorter than a set's tokens."""
    tokenizer = _tokenizer(True, boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    layers = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
    config = hf.Gemma3Config(
        text_config=_text("gemma3_text", tokenizer, head_dim=8, **layers),
        vision_config=_VISION,
        mm_tokens_per_image=4,
        boi_token_index=5,
        eoi_token_index=6,
        image_token_index=7,
        tie_word_embeddings=False,
    )
    images = hf.Gemma3ImageProcessorPil(size=_SIDE)
    return config, hf.Gemma3Processor(images, tokenizer, _template("<boi>", "<s>"), 4)


def internvl():
    marks = {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer = _tokenizer(**marks, start_image_token="<img>", end_image_token="</img>")
    config = hf.InternVLConfig(
        text_config=_text("qwen2", tokenizer),
        vision_config=_VISION,
        image_token_id=5,
        image_seq_length=4,
        tie_word_embeddings=False,
    )
    images = hf.GotOcr2ImageProcessorPil(size=_SIDE, max_patches=4)
    template = _template("<IMG_CONTEXT>\n")
    return config, processor_class(config)(images, tokenizer, None, 4, template)


def qwen2_5_vl():
    """A photo's number of tokens follows its size."""
    marks = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    tokenizer = _tokenizer(**marks, first_token="<|vision_start|>", last_token="<|vision_end|>")
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2}
    vision |= {"patch_size": 4, "window_size": 16, "out_hidden_size": 32}
    config = hf.Qwen2_5_VLConfig(
        text_config=_text("qwen2_5_vl_text", tokenizer, rope_parameters=rope),
        vision_config=vision | {"fullatt_block_indexes": [1]},
        image_token_id=5,
        video_token_id=6,
        vision_start_token_id=7,
        vision_end_token_id=8,
    )
    size = {"shortest_edge": 64, "longest_edge": 1024}
    images = hf.Qwen2VLImageProcessorPil(patch_size=4, size=size)
    template = _template("<|vision_start|><|image_pad|><|vision_end|>")
    return config, processor_class(config)(images, tokenizer, None, template)


FAMILIES = {
    make.__name__: make
    for make in (idefics3, smolvlm, llava, gemma3, internvl, qwen2_5_vl, vipllava)
}


def write_chat_model(family, folder):
    config, processor = FAMILIES[family]()
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():  # Some projections start at zero, and would hide photos.
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
