"""A small Llama that backends share: RMS norm, rotary embedding, grouped heads and a KV cache.

`Llama()(tokens, positions)` takes int64 tokens [1, n] and their positions [n], writes the cache
there, and returns logits [1, n, vocabulary]. `Block()(*block_inputs())` is one layer with no cache.
"""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass(frozen=True)
class Config:
    vocabulary: int = 128
    width: int = 64
    hidden: int = 128
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    context: int = 16
    # How the cache is written: "index_copy" as transformers does, "index_put" as ExecuTorch's
    # Llama does, or "where" for a device with no scatter.
    update: str = "index_copy"

    @property
    def head_width(self):
        return self.width // self.heads


SMALL = Config()


def rotary_tables(config):
    """Cosines and sines, each [context, head_width]."""
    speeds = 10000.0 ** -(torch.arange(0, config.head_width, 2) / config.head_width)
    angles = torch.outer(torch.arange(config.context), speeds).repeat(1, 2)
    return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


def _norm(width):
    norm = nn.RMSNorm(width, eps=1e-5)
    # Weights of one would hide a backend that ignores them.
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    return norm


class Block(nn.Module):
    """One layer. Given positions it attends to its cache, and otherwise causally to `x`."""

    def __init__(self, config=SMALL, cache=False):
        super().__init__()
        self.config = config
        width, shared = config.width, config.kv_heads * config.head_width
        self.attention_norm, self.feed_norm = _norm(width), _norm(width)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, shared, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, config.hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(config.hidden, width, bias=False)
        if cache:
            shape = 1, config.kv_heads, config.context, config.head_width
            self.register_buffer("keys", torch.zeros(shape))
            self.register_buffer("values", torch.zeros(shape))

    def forward(self, x, cos, sin, positions=None, mask=None):
        normal = self.attention_norm(x)
        q, k, v = (
            layer(normal).view(*x.shape[:2], -1, self.config.head_width).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if positions is not None:
            k, v = self.write(self.keys, positions, k), self.write(self.values, positions, v)
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).reshape(x.shape))
        normal = self.feed_norm(x)
        return x + self.down(F.silu(self.gate(normal)) * self.up(normal))

    def write(self, cache, positions, new):
        if self.config.update == "index_copy":
            return cache.index_copy_(2, positions, new)
        if self.config.update == "index_put":
            cache[:, :, positions] = new
            return cache
        chosen = torch.arange(self.config.context)[:, None] == positions
        if new.shape[2] != 1:
            new, chosen = chosen.to(new.dtype) @ new, chosen.any(1, keepdim=True)
        return cache.copy_(torch.where(chosen, new, cache))


class Llama(nn.Module):
    def __init__(self, config=SMALL):
        super().__init__()
        self.config = config
        self.embed = nn.Embedding(config.vocabulary, config.width)
        self.blocks = nn.ModuleList(Block(config, cache=True) for _ in range(config.layers))
        self.norm = _norm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        for name, table in zip(("cos", "sin"), rotary_tables(config), strict=True):
            self.register_buffer(name, table)
        self.requires_grad_(False).eval()

    def forward(self, tokens, positions):
        x, cos, sin = self.embed(tokens), self.cos[positions], self.sin[positions]
        mask = torch.arange(self.config.context) <= positions[:, None]
        for block in self.blocks:
            x = block(x, cos, sin, positions, mask)
        return self.head(self.norm(x))


def block_inputs(length=8, config=SMALL):
    cos, sin = rotary_tables(config)
    return torch.randn(1, length, config.width), cos[:length].clone(), sin[:length].clone()


def decode_steps(count=8, config=SMALL):
    """Inputs for `count` steps of one random token each. Export on the first."""
    return [(torch.randint(config.vocabulary, (1, 1)), torch.tensor([i])) for i in range(count)]


def eager_logits(model, steps):
    """PyTorch's logits for each step. The model's own cache is left as it was."""
    model = copy.deepcopy(model)
    with torch.no_grad():
        return [model(*step) for step in steps]
