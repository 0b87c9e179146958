"""The PyTorch network behind a case's name, with seeded random weights.

A name is one of those below or any of timm's. It may end in _fp32; any other case is run in fp16.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformer_networks as transformers
from torch import Tensor, nn

_TYPE_SUFFIX = re.compile(r"_(fp32|fp16|int8)(_floatio)?$")
_TIMM_NAMES = {
    "efficientnet": "efficientnet_b0",
    "mobilenetv2": "mobilenetv2_100",
    "vittiny": "vit_tiny_patch16_224",
}
_POSITION = 300  # of the token that a decoder takes
_BRANCH_GAIN = 0.2


class Network(NamedTuple):
    module: nn.Module
    arguments: tuple[Tensor, ...]

    @property
    def has_state(self) -> bool:
        return isinstance(self.module, transformers.DecoderWithState)

    def to(self, device: str, dtype: torch.dtype) -> "Network":
        """The module is converted in place."""
        arguments = (x.to(device, dtype if x.is_floating_point() else x.dtype) for x in self.arguments)
        return Network(self.module.to(device, dtype), tuple(arguments))


def _bert(batch: int, tokens: int = 384) -> Network:
    ids = torch.randint(30522, (batch, tokens), dtype=torch.int32)
    return Network(transformers.BertBase(tokens), (ids, torch.ones_like(ids)))


def _minilm(batch: int) -> Network:
    """Without the embeddings, mask and pooling, which the corpus's model has."""
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return Network(nn.TransformerEncoder(layer, 6), (torch.randn(batch, 128, 384),))


def _whisper(batch: int) -> Network:
    return Network(transformers.WhisperTinyEncoder(), (torch.randn(batch, 80, 3000),))


def _decoder(batch: int, depth: int = 8) -> Network:
    length, size = transformers.CACHE_TOKENS, transformers.HEAD_SIZE
    positions, angles = torch.arange(length).repeat(batch, 1, 1, 1), torch.rand(batch, 1, 1, size)
    token = torch.ones(batch, 1, dtype=torch.int32)
    masks = (positions == _POSITION).reshape(batch, 1, length, 1), (positions > _POSITION) * -1e4
    caches = (torch.randn(batch, transformers.LlamaLayer.KEY_HEADS, length, size) for _ in range(2 * depth))
    return Network(
        transformers.DecoderWithoutState(depth), (token, angles.cos(), angles.sin(), *masks, *caches)
    )


def _smollm2(batch: int) -> Network:
    token = torch.ones(batch, 1, dtype=torch.int64)
    return Network(transformers.DecoderWithState(30, batch), (token, torch.tensor([_POSITION])))


def _from_timm(name: str, batch: int) -> Network:
    import timm

    if not timm.is_model(name):
        raise RuntimeError(f"there is no PyTorch network named {name}")
    module = timm.create_model(name)
    return Network(module, (torch.randn(batch, *module.pretrained_cfg["input_size"]),))


_NETWORKS: dict[str, Callable[[int], Network]] = {
    "bertbase": _bert,
    "minilm": _minilm,
    "whispertiny": _whisper,
    "decoder": _decoder,
    "smollm2": _smollm2,
}


def float_type(case_name: str) -> torch.dtype:
    return torch.float32 if case_name.endswith("_fp32") else torch.float16


def build(case_name: str, batch: int) -> Network:
    """In fp32, on the CPU. Equal calls give equal weights and arguments."""
    torch.manual_seed(0)
    name = _TYPE_SUFFIX.sub("", case_name)
    network = _NETWORKS[name](batch) if name in _NETWORKS else _from_timm(_TIMM_NAMES.get(name, name), batch)
    _imitate_training(network)
    return network


@torch.no_grad()
def _imitate_training(network: Network) -> None:
    """As initialised, residual branches count for nothing, and activations fade to zero in fp16."""
    module = network.module.eval().requires_grad_(False)
    for name, parameter in module.named_parameters():
        if parameter.ndim == 1 and not name.endswith("bias") and parameter.abs().max() < 1e-3:
            parameter.fill_(_BRANCH_GAIN)
    if norms := [each for each in module.modules() if isinstance(each, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1
        module(torch.randn(4, *network.arguments[0].shape[1:]))
        module.eval()
