"""Writes huggingface/: a small random GPT-2 as transformers saves it, and what it makes of some tokens."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel


def main() -> None:
    torch.manual_seed(0)
    folder = Path(__file__).with_suffix("")
    config = GPT2Config.from_dict(
        {"vocab_size": 1031, "n_positions": 24, "n_embd": 12, "n_layer": 2, "n_head": 3, "layer_norm_epsilon": 1e-3}
        | {"bos_token_id": None, "eos_token_id": None}
    )
    model = GPT2LMHeadModel(config).eval().requires_grad_(False)
    for p in model.parameters():
        p.normal_(std=0.5)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    tokens = torch.randint(1031, (1, 5))
    model.set_attn_implementation("eager")
    output = model(tokens, output_attentions=True)
    greedy = model.generate(tokens, max_new_tokens=19, do_sample=False)
    results = {"tokens": tokens, "logits": output.logits, "attention": output.attentions[1], "greedy": greedy[0, 5:]}
    save_file(results, folder / "results.safetensors")


if __name__ == "__main__":
    main()
