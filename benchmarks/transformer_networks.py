"""Transformers in plain PyTorch, with the layers and sizes of well-known models."""

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_SIZE = 64
CACHE_TOKENS = 512


def _split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, *, norm_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.perceptron = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        heads = (_split_heads(project(x)) for project in (self.query, self.key, self.value))
        return self.mix(_join_heads(functional.scaled_dot_product_attention(*heads, mask)))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.first_norm(x), mask)
            return x + self.perceptron(self.second_norm(x))
        x = self.first_norm(x + self.attend(x, mask))
        return self.second_norm(x + self.perceptron(x))


class BertBase(nn.Module):
    """Token ids and their mask in, and the first token's state out."""

    def __init__(self, tokens: int, width: int = 768) -> None:
        super().__init__()
        self.words = nn.Embedding(30522, width)
        self.positions = nn.Parameter(torch.randn(tokens, width))
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, norm_first=False) for _ in range(12))

    def forward(self, ids: Tensor, is_token: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.positions)
        penalties = (is_token.to(x.dtype) - 1)[:, None, None] * 1e4
        for layer in self.layers:
            x = layer(x, penalties)
        return x[:, 0]


class WhisperTinyEncoder(nn.Module):
    """Thirty seconds of a mel spectrogram in, and 1,500 states out."""

    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(80, width, 3, padding=1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU()
        )
        self.positions = nn.Parameter(torch.randn(1500, width))
        layers = (EncoderLayer(width, norm_first=True) for _ in range(4))
        self.layers = nn.Sequential(*layers, nn.LayerNorm(width))

    def forward(self, spectrogram: Tensor) -> Tensor:
        return self.layers(self.stem(spectrogram).transpose(1, 2) + self.positions)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.gain * (wide * (wide.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)


class LlamaLayer(nn.Module):
    """With SmolLM2-135M's sizes. Its caller keeps the cache and attends, between the two halves."""

    WIDTH, HIDDEN, KEY_HEADS = 576, 1536, 3

    def __init__(self) -> None:
        super().__init__()
        width, key_width = self.WIDTH, self.KEY_HEADS * HEAD_SIZE
        self.query, self.key, self.value, self.mix, self.gate, self.up = (
            nn.Linear(width, size, bias=False)
            for size in (width, key_width, key_width, width, self.HIDDEN, self.HIDDEN)
        )
        self.down = nn.Linear(self.HIDDEN, width, bias=False)
        self.first_norm, self.second_norm = RmsNorm(width), RmsNorm(width)

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def rotated(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return heads * cos + torch.cat([-high, low], -1) * sin

        x = self.first_norm(x)
        query, key, value = (_split_heads(project(x)) for project in (self.query, self.key, self.value))
        return rotated(query), rotated(key), value

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.mix(attended.reshape(x.shape))
        normal = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


class Llama(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(49152, LlamaLayer.WIDTH)
        nn.init.normal_(self.words.weight, std=0.05)
        self.layers = nn.ModuleList(LlamaLayer() for _ in range(depth))
        self.norm = RmsNorm(LlamaLayer.WIDTH)

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(self.norm(x), self.words.weight)


class DecoderWithoutState(Llama):
    """One token. Each layer's keys and values are arguments, and come back with the token's row filled in."""

    def forward(
        self, token: Tensor, cos: Tensor, sin: Tensor, is_new: Tensor, penalties: Tensor, *caches: Tensor
    ) -> tuple[Tensor, ...]:
        x, updated = self.words(token), []
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2], strict=True):
            query, key, value = layer.project(x, cos, sin)
            keys, values = key.where(is_new, keys), value.where(is_new, values)
            groups = query.reshape(len(x), layer.KEY_HEADS, -1, HEAD_SIZE)
            scores = groups @ keys.mT * HEAD_SIZE**-0.5 + penalties
            x = layer.finish(x, scores.softmax(-1) @ values)
            updated += keys, values
        return self.logits(x), *updated


class DecoderWithState(Llama):
    """One token and its position. The caches are buffers, which become the exported program's state."""

    def __init__(self, depth: int, batch: int) -> None:
        super().__init__(depth)
        for layer in self.layers:
            for name in "keys", "values":
                layer.register_buffer(name, torch.zeros(batch, layer.KEY_HEADS, CACHE_TOKENS, HEAD_SIZE))
        angles = torch.arange(CACHE_TOKENS)[:, None] * 1e4 ** (torch.arange(0, HEAD_SIZE, 2) / -HEAD_SIZE)
        self.register_buffer("cos", angles.repeat(1, 2).cos())
        self.register_buffer("sin", angles.repeat(1, 2).sin())

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        x, cos, sin = self.words(token), self.cos[position], self.sin[position]
        is_visible = (torch.arange(CACHE_TOKENS, device=x.device) <= position)[None, None, None]
        for layer in self.layers:
            query, key, value = layer.project(x, cos, sin)
            layer.keys.index_copy_(2, position, key)
            layer.values.index_copy_(2, position, value)
            sharers = query.shape[1] // layer.KEY_HEADS
            caches = (cache.repeat_interleave(sharers, 1) for cache in (layer.keys, layer.values))
            x = layer.finish(x, functional.scaled_dot_product_attention(query, *caches, is_visible))
        return self.logits(x)
