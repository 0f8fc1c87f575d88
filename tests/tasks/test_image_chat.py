"""A model that takes an image and text, through `depute export` and `depute generate`."""

import json

import pytest
import torch
import transformers as hf

import depute
from depute.cli.main import main
from tests.llm import tiny
from tests.tasks.test_images import CAT, ROCKET

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}{% for x in m.content %}"
    "{{ '<image>' if x.type == 'image' else x.text }}{% endfor %}<|end|>{% endfor %}<|start|>"
)


def transformers_answer(model, processor, image, count):
    parts = [{"type": "image", "image": image}, {"type": "text", "text": "What is it?"}]
    settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True, **settings
    )
    (tokens,) = model.generate(**inputs, max_new_tokens=count)
    return processor.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    torch.manual_seed(0)
    folder, tokenizer = tmp_path_factory.mktemp("llava"), tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(
            **sizes, num_hidden_layers=2, image_size=32, patch_size=8
        ),
        text_config=tiny.model("llama2", vocab_size=259).config,
        image_token_index=258,
        image_seq_length=16,
    )
    model = hf.LlavaForConditionalGeneration(config).eval()
    # Only ASCII, so that texts can be compared.
    model.lm_head.weight.data[[0, 1, *range(96, 259)]] = 0
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    processor = hf.LlavaProcessor(
        images, tokenizer, 8, "default", TEMPLATE, num_additional_image_tokens=1
    )
    model.save_pretrained(folder), processor.save_pretrained(folder)
    assert main(["export", f"hf:{folder}", "-o", str(folder / "see.pte")]) == 0
    return model, processor, str(folder / "see.pte")


def test_each_image_gets_its_own_answer(llava):
    model, processor, path = llava
    ours, images = depute.llm.load(path), (CAT, ROCKET, CAT)
    answers = [str(ours.generate("What is it?", image=x, max_tokens=10)) for x in images]
    assert answers == [transformers_answer(model, processor, x, 10) for x in images]
    assert answers[0] != answers[1]


def test_a_chat_keeps_its_image_also_when_restored(llava, tmp_path):
    chat = depute.llm.load(llava[2]).chat()
    str(chat.send("What is it?", image=CAT, max_tokens=3))
    chat.save(tmp_path / "chat")
    restored = depute.llm.load(llava[2]).restore_chat(tmp_path / "chat")
    with pytest.raises(depute.InputError, match="show 1 images, but 0 was given"):
        restored.send("More")
    first, second = chat.send("More", max_tokens=5), restored.send("More", image=CAT, max_tokens=5)
    assert str(first) == str(second) and second.stats.reused_tokens > 30
    with pytest.raises(depute.InputError, match="takes one image"):
        chat.send("And this?", image=ROCKET)


def test_the_command_and_the_pipeline(llava, tmp_path, capsys):
    model, processor, path = llava
    CAT.save(image := tmp_path / "cat.png")
    want = transformers_answer(model, processor, CAT, 6)
    capsys.readouterr()
    words = ["--image", str(image), "--prompt", "What is it?", "--max-tokens", "6", "--json"]
    assert main(["generate", path, *words]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == want
    settings = {"text": "What is it?", "max_new_tokens": 6, "return_full_text": False}
    assert depute.pipeline(path)(image, **settings) == [{"generated_text": want}]


@pytest.mark.slow
def test_smolvlm():
    name, size = "HuggingFaceTB/SmolVLM-256M-Instruct", {"height": 512, "width": 512}
    with pytest.raises(depute.ExportError, match="into tiles.*--image-size"):
        depute.tasks.export_image_chat(name)
    processor = hf.AutoProcessor.from_pretrained(name, do_image_splitting=False, size=size)
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    ours = depute.llm.load(depute.tasks.export_image_chat(name, image_size=512).buffer)
    for image in (CAT, ROCKET):
        answer = str(ours.generate("What is it?", image=image, max_tokens=12))
        assert answer == transformers_answer(model, processor, image, 12)
    ours = depute.llm.load(
        depute.tasks.export_image_chat(name, image_size=512, quantize="int8-dynamic").buffer
    )
    assert "cat" in str(ours.generate("What animal is it?", image=CAT)).lower()
