"""Writes reference.safetensors: what PyTorch's hooks and captum give for the tasks of cells.txt.

Run it in this folder, with torch, captum and safetensors installed.
"""

from contextlib import contextmanager

import torch
import torch.nn.functional as F
from captum.attr import IntegratedGradients, LayerGradCam, Saliency
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(0)
saved = {}


def keep(name, tensor):
    saved[name] = tensor.detach().clone().contiguous()
    return tensor


@contextmanager
def editing(module, edit):
    handle = module.register_forward_hook(lambda _module, _inputs, output: edit(output))
    yield
    handle.remove()


class Block(nn.Module):
    """Causal attention of 4 heads that share 2 key heads, and then a perceptron."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.mlp = nn.Linear(8, 8), nn.Linear(8, 4), nn.Linear(8, 4), nn.Linear(8, 8)
        self.weights, self.heads = nn.Identity(), nn.Identity()

    def forward(self, x):
        q, k, v = (layer(x).unflatten(2, (-1, 2)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        scores = q @ k.mT / 2**0.5 + torch.ones(5, 5).tril().log()
        x = x + self.heads(self.weights(scores.softmax(-1)) @ v).transpose(1, 2).flatten(2)
        return x + self.mlp(x).tanh()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.out(x)


def replaced(x, source, *index):
    x = x.clone()
    x[index] = source[index]
    return x


def recording(model, ids):
    outputs = {}
    handles = [
        module.register_forward_hook(lambda module, _inputs, output: outputs.__setitem__(module, output))
        for module in model.modules()
    ]
    model(ids)
    for handle in handles:
        handle.remove()
    return outputs


def interventions():
    model, every = Model(), slice(None)
    for name, tensor in model.state_dict().items():
        keep("model/" + name, tensor)
    ids, other = keep("ids", torch.randint(11, (2, 5))), keep("other", torch.randint(11, (2, 5)))
    blocks, steer = model.blocks, keep("steer", torch.randn(8)).requires_grad_()

    def embedding_gradient():
        return torch.autograd.grad(model(ids).square().mean(), model.embed.weight)[0]

    with editing(blocks[0], lambda x: x + steer), editing(blocks[2], lambda x: x + steer):
        y = keep("want/steered", model(ids))
    keep("want/steer gradient", torch.autograd.grad(y.square().mean(), steer)[0])
    handle = blocks[1].mlp.register_forward_pre_hook(lambda _module, inputs: 2 * inputs[0])
    keep("want/input", model(ids))
    handle.remove()
    with editing(blocks[1], lambda x: x.register_hook(lambda g: g.relu()) and x):
        keep("want/gradient", embedding_gradient())
    with editing(blocks[1].heads, lambda x: replaced(x, 0 * x, every, 2)):
        keep("want/ablated", model(ids))
    with editing(blocks[0].weights, lambda w: w.square()):
        keep("want/weights", model(ids))
        keep("want/weights gradient", embedding_gradient())

    clean = recording(model, other)
    keep("want/attention", torch.stack([clean[block.weights] for block in blocks]))
    keep("want/lens", torch.stack([model.out(clean[block]) for block in blocks]))
    gradients = torch.autograd.grad(clean[model].square().mean(), [clean[blocks[1].heads], clean[blocks[1].weights]])
    keep("want/heads gradient", gradients[0])
    keep("want/attention gradient", gradients[1])
    effects = torch.zeros(3, 4, 5)
    for layer, head, position in torch.ones_like(effects).nonzero().tolist():
        heads = blocks[layer].heads
        with editing(heads, lambda x, at=(every, head, position), source=clean[heads]: replaced(x, source, *at)):
            effects[layer, head, position] = model(ids)[:, -1, 3].mean()
    keep("want/sweep", effects)

    vector = keep("vector", torch.arange(88.0).sin().reshape(11, 8))
    slope = torch.autograd.grad(model(ids).square().mean(), model.embed.weight, create_graph=True)[0]
    keep("want/hessian vector", torch.autograd.grad((slope * vector).sum(), model.embed.weight)[0])

    a, b = keep("a", torch.randn(2, 8)), keep("b", torch.randn(8, 2)).requires_grad_()
    with torch.no_grad():
        original = blocks[1].q.weight.clone()
    y = torch.func.functional_call(model, {"blocks.1.q.weight": original + 0.5 * b @ a}, ids)
    keep("want/lora", y)
    keep("want/lora gradient", torch.autograd.grad(y.square().mean(), b)[0])


def attributions():
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.LeakyReLU(0.1),
        nn.Conv2d(4, 6, (3, 5), stride=(2, 1), padding=(1, 2)),
        nn.BatchNorm2d(6),
        nn.ELU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(24, 5),
    )
    x = keep("images", torch.randn(2, 3, 7, 6))
    net(3 * x + 1)
    for name, tensor in net.state_dict().items():
        keep("net/" + name, tensor)
    net.eval()
    best = net(x).argmax(1)
    x.requires_grad_()
    keep("want/saliency", Saliency(net).attribute(x, target=[1, 4]))
    keep("want/integrated", IntegratedGradients(net).attribute(x, baselines=0.5, target=best).float())
    keep("want/cam", LayerGradCam(net, net[5]).attribute(x, target=2, relu_attributions=True)[:, 0])
    scores = net(x)[:, 0]
    slope = torch.autograd.grad(scores.sum(), x, create_graph=True)[0]
    loss = scores.mean() + 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()
    keep("want/penalty gradient", torch.autograd.grad(loss, next(net.parameters()))[0])
    keep("want/jacobian", torch.autograd.functional.jacobian(net, x))
    net[4].train()
    keep("want/partly in eval", net(x))


def operations():
    x, y, volume = keep("x", torch.randn(4, 6)), keep("y", torch.rand(4, 6)), keep("volume", torch.randn(1, 4, 4, 6, 6))
    index, labels = keep("index", torch.rand(4, 6).argsort(1)[:, :3]), keep("labels", torch.tensor([5, 0, -100, 2]))
    kernel, gram = keep("kernel", torch.randn(3, 4, 2, 3, 3)), x @ x.T + torch.eye(4)
    u, s, vt = torch.linalg.svd(x, full_matrices=False)
    values, vectors = torch.linalg.eigh(gram)
    turns = torch.polar(torch.ones(4, 3), torch.arange(4.0)[:, None] * 10000 ** (-torch.arange(3.0) / 3))
    centred = torch.linalg.svd(x.T - x.T.mean(0), full_matrices=False)
    results = {
        "Einsum": torch.einsum("ij,kj,k...->i...", x, y, x),
        "Sort": x.sort(1).values + x.argsort(0),
        "Quantile": x.quantile(0.3, 1),
        "Scatter": x.scatter(1, index, y) + x.scatter_add(1, index // 2, y),
        "MaskedSelect": x.masked_select(x > 0),
        "MaskedFill": x.masked_fill(y[0] > 0.5, 7),
        "NonZero": (x > 0).nonzero(),
        "OneHot": F.one_hot(index, 6),
        "BinCount": index.flatten().bincount(),
        "Tril": x.tril(1) + y.triu(-1) + gram.trace() + x.diag()[:, None],
        "Repeat": x.repeat(2, 1).roll(2, 1) + x.repeat_interleave(2, 0),
        "Lerp": x.lerp(x.mean(1, keepdim=True), y),
        "Adaptive": F.adaptive_avg_pool2d(volume[0], (4, 5)) + F.adaptive_max_pool2d(volume[0], (4, 5)),
        "PixelShuffle": F.pixel_shuffle(volume, 2),
        "Pad": F.pad(volume[0], (1, 2, 3, 0), "reflect") + F.pad(volume[0], (1, 2, 3, 0), "circular"),
        "Conv3D": F.conv3d(volume, kernel, stride=2, padding=1),
        "BCEWithLogits": F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0]),
        "L1": F.l1_loss(x, y),
        "Huber": F.huber_loss(x, y, delta=0.5),
        "KLDiv": F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
        "CrossEntropy": F.cross_entropy(x, labels, weight=y[0], label_smoothing=0.1),
        "CrossEntropy/soft": F.cross_entropy(x, y.softmax(1), weight=y[0], label_smoothing=0.1),
        "Softplus": F.softplus(30 * x),
        "SVD": torch.cat([u.abs(), s[:, None], vt.abs()], 1),
        "Eigh": vectors.abs() + values,
        "QR": torch.linalg.qr(x).R.abs(),
        "Cholesky": torch.linalg.cholesky(gram),
        "Solve": torch.linalg.solve(gram, y),
        "FFTMagnitude": torch.fft.fft2(x).abs(),
        "Rotary": torch.view_as_real(torch.view_as_complex(x.reshape(4, 3, 2)) * turns).flatten(1),
        "PCA": (centred.U * centred.S)[:, :2].abs(),
    }
    for name, result in results.items():
        keep("want/" + name, result)


interventions()
attributions()
operations()
save_file(saved, "reference.safetensors")
