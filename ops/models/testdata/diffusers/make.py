"""Writes saved.zip: small random models and pipelines as diffusers and transformers save them, and what they compute.

Each folder has a want.safetensors with inputs and results. Weights are multiples of 1/32, so that they compress.
"""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import diffusers
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel, UNet2DModel
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from safetensors.torch import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

Config = dict[str, Any]

PLAIN: Config = {
    "sample_size": 8,
    "block_out_channels": (4, 8),
    "layers_per_block": 1,
    "norm_num_groups": 2,
    "attention_head_dim": 4,
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
    "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
}
CIFAR: Config = {
    "attention_head_dim": None,
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "norm_eps": 1e-6,
}
ALL_ATTENTION: Config = {"down_block_types": ("AttnDownBlock2D",) * 2, "up_block_types": ("AttnUpBlock2D",) * 2}
TEXT: Config = {
    **PLAIN,
    "sample_size": 4,
    "cross_attention_dim": 8,
    "attention_head_dim": 2,
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
}
VAE: Config = {
    "block_out_channels": (4, 8),
    "norm_num_groups": 2,
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
UNETS: dict[str, Config] = {
    "scale-shift": {
        **PLAIN,
        **ALL_ATTENTION,
        "resnet_time_scale_shift": "scale_shift",
        "downsample_type": "resnet",
        "upsample_type": "resnet",
        "mid_block_scale_factor": 1.5,
        "num_class_embeds": 3,
        "norm_eps": 0.01,
        "dropout": 0.3,
    },
    "learned": {
        **PLAIN,
        "time_embedding_type": "learned",
        "num_train_timesteps": 700,
        "time_embedding_dim": 6,
        "center_input_sample": True,
        "in_channels": 1,
        "out_channels": 2,
        "attn_norm_num_groups": 1,
    },
    "bare": {
        **PLAIN,
        "block_out_channels": (6,),
        "add_attention": False,
        "down_block_types": ("DownBlock2D",),
        "up_block_types": ("UpBlock2D",),
    },
    "text-deep": {
        **TEXT,
        "layers_per_block": (2, 1),
        "transformer_layers_per_block": (1, 2),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("UpBlock2D", "UpBlock2D"),
        "mid_block_scale_factor": 2,
        "num_class_embeds": 3,
        "resnet_time_scale_shift": "scale_shift",
    },
    "text-no-middle": {
        **TEXT,
        "mid_block_type": None,
        "flip_sin_to_cos": False,
        "freq_shift": 0.5,
        "center_input_sample": True,
    },
}
VAES: dict[str, Config] = {
    "flux": {
        **VAE,
        "latent_channels": 6,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
        "scaling_factor": 0.36,
        "shift_factor": 0.11,
    },
    "grey": {
        **VAE,
        "in_channels": 1,
        "out_channels": 2,
        "layers_per_block": 2,
        "mid_block_add_attention": False,
        "block_out_channels": (4, 4),
    },
}
SD_BETAS: Config = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1}
MERGES = [
    "c a",
    "ca t</w>",
    "r e",
    "re d</w>",
    "t h",
    "th e</w>",
    "a t</w>",
    "a a",
    "aa a</w>",
    "Ã ©</w>",
    "' s</w>",
    "! !</w>",
]
TEXTS = [
    "",
    "The  RED\tcat's 42 hats!!",
    "café CAFE\u0301 İ ΟΔΟΣ",
    "aaaaa aaaa a-b_c… 猫🐈\u00a0x",
    "a<|endoftext|>b <|startoftext|>",
    "cat " * 20,
    "\x7f\xad\x01",
]
PROMPTS, NEGATIVE = ["the red cat!", "a hat"], "blur"


def randomized(model: Any) -> Any:
    for name, p in model.named_parameters():
        spread = 0.3 if p.dim() == 1 else 1.0 if "embedding.weight" in name else p[0].numel() ** -0.5
        centre = 1.0 if p.dim() == 1 and name.endswith("weight") else 0.0
        p.copy_(((torch.randn_like(p) * spread + centre) * 32).round() / 32)
    return model.eval()


def save_wanted(folder: Path, tensors: dict[str, Tensor], **metadata: Any) -> None:
    copies = {name: t.detach().contiguous().clone() for name, t in tensors.items()}
    save_file(copies, folder / "want.safetensors", {name: json.dumps(value) for name, value in metadata.items()})


def gradient_norms(model: nn.Module, output: Tensor) -> dict[str, float]:
    output.square().mean().backward()
    return {name: p.grad.norm().item() for name, p in model.named_parameters() if p.grad is not None}


def save_unet(folder: Path, unet: Any) -> None:
    config, takes_text = unet.config, isinstance(unet, UNet2DConditionModel)
    tensors = {
        "x": torch.randn(2, config.in_channels, *((5, 7) if takes_text else (4, 6))),
        "t": torch.tensor([3, 641]),
    }
    if takes_text:
        tensors["encoder_hidden_states"] = torch.randn(2, 5, config.cross_attention_dim)
    if config.num_class_embeds:
        tensors["class_labels"] = torch.tensor([2, 0])
    with torch.enable_grad():
        tensors["y"] = unet(tensors["x"], tensors["t"], **{k: v for k, v in tensors.items() if len(k) > 1}).sample
        save_wanted(folder, tensors, gradients=gradient_norms(unet, tensors["y"]))


def save_vae(folder: Path, vae: Any) -> None:
    x = torch.randn(2, vae.config.in_channels, 6, 10)
    z = vae.encode(x).latent_dist
    save_wanted(folder, {"x": x, "mean": z.mean, "log variance": z.logvar, "decoded": vae.decode(z.mean).sample})


def rewrite_as_old(folder: Path) -> None:
    """Early releases named attention's layers otherwise, and saved with torch.save."""
    path, weights = folder / "diffusion_pytorch_model.safetensors", {}
    for name, t in load_file(path).items():
        for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
            name = name.replace(new, old)  # noqa: PLW2901
        weights[name] = t.clone()
    torch.save(weights, path.with_suffix(".bin"))
    path.unlink()


def write_old_tokenizer(folder: Path, pad: str) -> None:
    """As in Stable Diffusion's repositories, where special_tokens_map.json overrides the configuration."""
    symbols = sorted(ByteLevel.alphabet())
    pieces = [
        *symbols,
        *(s + "</w>" for s in symbols),
        *(m.replace(" ", "") for m in MERGES),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    end = {
        "__type": "AddedToken",
        "content": "<|endoftext|>",
        "lstrip": False,
        "normalized": True,
        "rstrip": False,
        "single_word": False,
    }
    config = {
        "tokenizer_class": "CLIPTokenizer",
        "model_max_length": 12,
        "do_lower_case": True,
        "eos_token": end,
        "pad_token": "<|endoftext|>",
    }
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "special_tokens_map.json").write_text(json.dumps({"pad_token": pad}))


def stable_diffusion(
    folder: Path, scheduler: Any, unet: Config, activation: str = "quick_gelu", pad: str = "<|endoftext|>"
) -> Any:
    write_old_tokenizer(folder / "tokenizer", pad)
    tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
    shutil.rmtree(folder / "tokenizer")
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 12,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 12,
    }
    text = CLIPTextConfig(vocab_size=len(tokenizer), hidden_act=activation, bos_token_id=0, eos_token_id=2, **sizes)
    kind = diffusers.StableDiffusionInpaintPipeline if "in_channels" in unet else diffusers.StableDiffusionPipeline
    models = (
        randomized(AutoencoderKL(**VAE)),
        randomized(CLIPTextModel(text)),
        tokenizer,
        randomized(UNet2DConditionModel(**{**TEXT, **unet})),
    )
    pipeline = kind(*models, scheduler, None, None, requires_safety_checker=False)
    pipeline.save_pretrained(folder)
    return pipeline


def draw(pipeline: Any, noise: Tensor, **arguments: Any) -> Tensor:
    """Starts from the given noise, and encodes images to their mean, since kiln's generator is not PyTorch's."""
    pipeline.set_progress_bar_config(disable=True)
    with (
        patch("torch.randn", lambda *_, **__: noise.clone()),
        patch.object(DiagonalGaussianDistribution, "sample", lambda z, *_: z.mean),
    ):
        if not hasattr(pipeline, "vae"):
            return (
                torch.from_numpy(pipeline(batch_size=2, output_type="np", **arguments).images).permute(0, 3, 1, 2) * 2
                - 1
            )
        return pipeline(PROMPTS, output_type="pt", **arguments).images * 2 - 1


def word_attention(pipeline: Any, noise: Tensor) -> Tensor:
    """The first prompt's cross-attention weights, (tokens, h, w), averaged over heads, layers and steps."""
    maps = []

    def keep(layer: Any, args: tuple[Tensor], kwargs: Config) -> None:
        q, k = (
            layer.to_q(args[0][2:3]),
            layer.to_k(kwargs["encoder_hidden_states"][2:3]),
        )  # the negative's half comes first
        weights = layer.get_attention_scores(layer.head_to_batch_dim(q), layer.head_to_batch_dim(k)).mean(0).T
        side = int(weights.shape[1] ** 0.5)
        maps.append(nn.functional.interpolate(weights.reshape(1, -1, side, side), noise.shape[2:], mode="bilinear")[0])

    layers = [layer for name, layer in pipeline.unet.named_modules() if name.endswith("attn2")]
    hooks = [layer.register_forward_pre_hook(keep, with_kwargs=True) for layer in layers]
    draw(pipeline, noise, num_inference_steps=4)
    for hook in hooks:
        hook.remove()
    return torch.stack(maps).mean(0)


def save_text_pipeline(folder: Path, pipeline: Any, results: dict[str, Tensor]) -> None:
    padded = pipeline.tokenizer(TEXTS, padding="max_length", truncation=True, return_tensors="pt").input_ids
    tensors = {"padded": padded, "text": pipeline.text_encoder(padded)[0], **results}
    save_wanted(
        folder, tensors, texts=TEXTS, tokens=pipeline.tokenizer(TEXTS).input_ids, prompts=PROMPTS, negative=NEGATIVE
    )
    save_unet(folder / "unet", pipeline.unet)
    save_vae(folder / "vae", pipeline.vae)


def save_text_pipelines(root: Path) -> None:
    noise, image, mask = torch.randn(2, 4, 4, 4), torch.randn(2, 3, 8, 8).tanh(), torch.zeros(1, 1, 8, 8)
    mask[:, :, 2:6, 4:] = 1
    given = {"noise": noise, "image": image, "mask": mask}
    edit: Config = {"image": image, "num_inference_steps": 5}
    paint: Config = {**edit, "mask_image": mask.expand(2, -1, -1, -1), "height": 8, "width": 8}

    first = stable_diffusion(root / "sd1", diffusers.PNDMScheduler(skip_prk_steps=True, **SD_BETAS), {})
    guided = draw(first, noise, num_inference_steps=6, negative_prompt=[NEGATIVE] * 2, guidance_scale=3)
    save_text_pipeline(root / "sd1", first, {**given, "guided": guided, "default": draw(first, noise)})
    write_old_tokenizer(root / "sd1/tokenizer", "<|endoftext|>")
    rewrite_as_old(root / "sd1/vae")
    weights = {
        "text_model." + name.removeprefix("text_model."): t for name, t in first.text_encoder.state_dict().items()
    }
    save_file(
        {**weights, "text_model.embeddings.position_ids": torch.arange(12)[None]},
        root / "sd1/text_encoder/model.safetensors",
    )

    ddim = diffusers.DDIMScheduler(
        clip_sample=False, set_alpha_to_one=False, prediction_type="v_prediction", **SD_BETAS
    )
    unet: Config = {"use_linear_projection": True, "attention_head_dim": (1, 4), "upcast_attention": True}
    second = stable_diffusion(root / "sd2", ddim, unet, "gelu", "!")
    parts = {**second.components, "requires_safety_checker": False}
    turbo = {**parts, "scheduler": diffusers.EulerDiscreteScheduler(timestep_spacing="trailing", **SD_BETAS)}
    results = {
        "guided": draw(second, noise, num_inference_steps=6, negative_prompt=[NEGATIVE] * 2, guidance_scale=3),
        "edited": draw(diffusers.StableDiffusionImg2ImgPipeline(**parts), noise, strength=0.6, **edit),
        "painted": draw(diffusers.StableDiffusionInpaintPipeline(**parts), noise, **paint),
        "retouched": draw(diffusers.StableDiffusionInpaintPipeline(**parts), noise, strength=0.6, **paint),
        "turbo": draw(diffusers.StableDiffusionPipeline(**turbo), noise, num_inference_steps=1, guidance_scale=0),
        "turbo edited": draw(
            diffusers.StableDiffusionImg2ImgPipeline(**turbo), noise, strength=0.6, guidance_scale=0, **edit
        ),
        "attention": word_attention(second, noise),
    }
    save_text_pipeline(root / "sd2", second, {**given, **results})
    turbo["scheduler"].save_pretrained(root / "sd2/turbo")
    write_old_tokenizer(root / "sd2/old-tokenizer", "!")

    painter = stable_diffusion(root / "inpainting", ddim, {"in_channels": 9, "mid_block_type": None})
    save_text_pipeline(root / "inpainting", painter, {**given, "painted": draw(painter, noise, **paint)})


def save_ddpm(folder: Path) -> None:
    """Laid out as Google's are, with every file at the top."""
    unet, noise = randomized(UNet2DModel(**{**PLAIN, **CIFAR})), torch.randn(2, 3, 8, 8)
    scheduler = diffusers.DDPMScheduler(variance_type="fixed_large")
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(folder)
    for part in ("unet", "scheduler"):
        shutil.copytree(folder / part, folder, dirs_exist_ok=True)
        shutil.rmtree(folder / part)
    rewrite_as_old(folder)
    save_unet(folder, unet)
    save_file(
        {
            "noise": noise,
            "ddim": draw(diffusers.DDIMPipeline(unet, scheduler), noise, num_inference_steps=4).contiguous(),
        },
        folder / "drawn.safetensors",
    )


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for case, config in UNETS.items():
            unet = randomized((UNet2DConditionModel if "cross_attention_dim" in config else UNet2DModel)(**config))
            unet.save_pretrained(root / "unets" / case)
            save_unet(root / "unets" / case, unet)
        for case, config in VAES.items():
            vae = randomized(AutoencoderKL(**config))
            vae.save_pretrained(root / "vaes" / case)
            save_vae(root / "vaes" / case, vae)
        save_ddpm(root / "ddpm")
        save_text_pipelines(root)
        with zipfile.ZipFile(Path(__file__).with_name("saved.zip"), "w") as archive:
            for path in sorted(path for path in root.rglob("*") if path.is_file()):
                data = path.read_bytes().replace(name.encode(), b".") if path.suffix == ".json" else path.read_bytes()
                archive.writestr(zipfile.ZipInfo(str(path.relative_to(root))), data, zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
