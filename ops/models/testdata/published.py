"""Writes published/: small random models as transformers, timm and torchvision save them, each with
results.safetensors, which holds an input and what the library makes of it."""

import json
import shutil
from pathlib import Path

import timm
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file, save_model
from timm.models._hub import save_for_hf

ROOT = Path(__file__).with_suffix("")
PHOTO = torch.nn.functional.interpolate(torch.rand(1, 3, 9, 12, generator=torch.manual_seed(0)), (41, 55))[0]
PHOTO = (PHOTO * 255).to(torch.uint8)


def randomized(model, dtype=torch.float32):
    """Gives every parameter and statistic a value that dtype holds exactly, and that no default has."""
    with torch.no_grad():
        for name, t in model.state_dict().items():
            if name.endswith("running_var"):
                t.copy_(t.uniform_(0.5, 1.5).to(dtype))
            elif t.is_floating_point():
                t.normal_(std=0.5 if t.dim() < 2 else 1.5 / t[0].numel() ** 0.5)
                t.copy_(t.to(dtype))
    return model.eval()


def save_results(name, model, forward, x, **more):
    """The gradient is that of the sum of the sines of the output, over all the parameters."""
    y = forward(x)
    y.sin().sum().backward()
    norm = torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None]).norm()
    results = {"input": x, "output": y.detach(), "gradient_norm": norm} | more
    save_file({k: v.contiguous() for k, v in results.items()}, ROOT / name / "results.safetensors")


def language(name, config, dtype=torch.float32, save=None, **options):
    model = randomized(tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager"), dtype)
    tokens = torch.randint(config.vocab_size, (2, 11))
    greedy = model.generate(tokens[:1, :5], max_new_tokens=15, do_sample=False, eos_token_id=None)[0, 5:]
    (ROOT / name).mkdir()
    save_results(name, model, lambda x: model(x).logits, tokens, greedy=greedy)
    model.to(dtype)
    if save:
        config.save_pretrained(ROOT / name)
        save(model, ROOT / name)
    else:
        model.save_pretrained(ROOT / name, **options)
    (ROOT / name / "generation_config.json").unlink(missing_ok=True)


def language_models():
    ends = {"bos_token_id": None, "eos_token_id": None}
    gpt2 = tf.GPT2Config(vocab_size=23, n_positions=24, n_embd=6, n_layer=1, n_head=2, n_inner=10, **ends)
    language("gpt2-save-model", gpt2, save=lambda m, to: save_model(m, to / "model.safetensors"))
    language(
        "gpt2-compiled", gpt2, save=lambda m, to: torch.save(torch.compile(m).state_dict(), to / "pytorch_model.bin")
    )

    size = ends | {"vocab_size": 23, "hidden_size": 16, "intermediate_size": 10, "num_hidden_layers": 2}
    size |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-2}
    llama3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "original_max_position_embeddings": 32}
    llama3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = tf.LlamaConfig(**size, head_dim=8, tie_word_embeddings=True, rope_parameters=llama3)
    language("llama-3-sharded", config, torch.bfloat16, max_shard_size="5KB")
    linear = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0}
    config = tf.LlamaConfig(**size, attention_bias=True, mlp_bias=True, hidden_act="gelu_new", rope_parameters=linear)
    language("llama-biased", config, torch.float16)
    language("mistral", tf.MistralConfig(**size | {"num_key_value_heads": 1}, sliding_window=4), torch.bfloat16)
    language("qwen2", tf.Qwen2Config(**size | {"num_key_value_heads": 4}), torch.bfloat16)
    language("qwen3", tf.Qwen3Config(**size, head_dim=6), torch.bfloat16)

    # As transformers 4 wrote it.
    path = ROOT / "llama-biased" / "config.json"
    fields = json.loads(path.read_text())
    del fields["rope_parameters"]
    fields |= {"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
    path.write_text(json.dumps(fields, indent=2) + "\n")


def vision(name, model, processor, forward=lambda y: y.logits, save=None):
    randomized(model, torch.float16)
    processor.save_pretrained(ROOT / name)
    pixels = processor(Image.fromarray(PHOTO.permute(1, 2, 0).numpy()), return_tensors="pt").pixel_values
    save_results(name, model, lambda x: forward(model(x)), pixels)
    if save:
        model.config.save_pretrained(ROOT / name)
        save(model.half(), ROOT / name)
    else:
        model.half().save_pretrained(ROOT / name)


def from_timm(name, architecture, data, **arguments):
    model = timm.create_model(architecture, num_classes=3, pretrained_cfg_overlay=data, **arguments)
    randomized(model, torch.float16)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    (ROOT / name).mkdir()
    save_results(name, model, model, transform(Image.fromarray(PHOTO.permute(1, 2, 0).numpy()))[None])
    labels = {"label_names": ["a", "b", "c"]}
    save_for_hf(model.half(), ROOT / name, model_config=labels, model_args=arguments, safe_serialization=True)


def vision_models():
    labels = {"id2label": dict(enumerate("abc"))}
    cropping = tf.ConvNextImageProcessorPil(size={"shortest_edge": 20}, crop_pct=0.8, image_mean=[0.4, 0.5, 0.6])
    basic = tf.ResNetConfig(embedding_size=3, hidden_sizes=[3, 5], depths=[1, 2], layer_type="basic", **labels)
    vision("resnet-basic", tf.ResNetForImageClassification(basic), cropping)
    strides = {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}
    original = tf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[2, 1], **strides)
    vision("resnet-headless", tf.ResNetModel(original), cropping, lambda y: y.pooler_output.flatten(1))
    data = {"input_size": (3, 20, 20), "crop_pct": 0.9, "interpolation": "bicubic"}
    from_timm(
        "resnet-timm", "resnext50_32x4d", data, layers=[1] * 4, channels=[2, 4, 4, 4], cardinality=2, base_width=64
    )

    size = {
        "hidden_size": 12,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 10,
        "patch_size": 4,
    }
    squashing = tf.ViTImageProcessorPil(size={"height": 12, "width": 64})
    vision("vit", tf.ViTForImageClassification(tf.ViTConfig(**size, image_size=(12, 64), **labels)), squashing)
    other = tf.ViTConfig(**size, image_size=14, qkv_bias=False, hidden_act="relu", layer_norm_eps=0.1)
    deit = tf.DeiTImageProcessorPil(size=17, crop_size=14, rescale_factor=1 / 127.5, image_mean=1.0, image_std=1.0)
    vision(
        "vit-headless",
        tf.ViTModel(other),
        deit,
        lambda y: y.last_hidden_state[:, 0],
        lambda m, to: torch.save(m.state_dict(), to / "pytorch_model.bin"),
    )
    data = {"input_size": (3, 8, 8), "crop_pct": 0.7, "interpolation": "bilinear", "crop_mode": "squash"}
    from_timm("vit-timm", "vit_tiny_patch16_224", data, img_size=8, patch_size=4, embed_dim=6, depth=1, num_heads=2)


def main():
    torch.manual_seed(0)
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    Image.fromarray(PHOTO.permute(1, 2, 0).numpy()).save(ROOT / "photo.png")
    language_models()
    vision_models()


if __name__ == "__main__":
    main()
