"""Writes real.json: what transformers, timm and tokenizers make of the published models that real_test.go loads."""

import json
from pathlib import Path

import timm
import torch
import transformers as tf
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizer_cases import checksums
from tokenizers import Tokenizer

HERE = Path(__file__).parent
PROMPTS = {
    "openai-community/gpt2": "The best way to learn about light is",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "<|im_start|>user\nName 3 planets.<|im_end|>\n<|im_start|>assistant\n",
}


def language(name, prompt):
    model = tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokens = torch.tensor([tokenizer.encode(prompt).ids])
    greedy = model.generate(tokens, max_new_tokens=24, do_sample=False)[0, tokens.shape[1] :].tolist()
    return {
        "Prompt": prompt,
        "Loss": model(tokens, labels=tokens).loss.item(),
        "Greedy": greedy,
        "Text": tokenizer.decode(greedy),
        "Checksums": checksums(tokenizer, 5000),
    }


def vision(name):
    photo = Image.open(HERE / "../../dataset/embedded/cat.jpg")
    if name.startswith("timm/"):
        model = timm.create_model("hf-hub:" + name, pretrained=True).eval()
        logits = model(timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None])
        label = timm.data.ImageNetInfo().index_to_description
    else:
        model = tf.AutoModelForImageClassification.from_pretrained(name)
        logits = model(**tf.AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt")).logits
        label = model.config.id2label.get
    top = logits[0].softmax(0).topk(5)
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    return [{"Class": i, "Label": label(i), "Probability": round(p, 6)} for i, p in pairs]


def main():
    torch.set_grad_enabled(False)
    classifiers = ["microsoft/resnet-50", "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"]
    results = {
        "Language": {name: language(name, prompt) for name, prompt in PROMPTS.items()},
        "Vision": {name: vision(name) for name in classifiers},
    }
    (HERE / "real.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
