"""Turns a random checkpoint into a quantised one, with nothing but torch.

Every scale is a power of two, so a packed weight is exactly a BF16 number. transformers can thus
run the very same weights without knowing the format.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

GROUP = 128
LARGEST_FP8 = 448


def scales_for(largest: Any, largest_code: int) -> Any:
    return torch.exp2(torch.ceil(torch.log2(largest / largest_code)))


def pack_fp8(weight: Any) -> tuple[Any, dict[str, Any]]:
    blocks = weight.float().unflatten(1, (-1, GROUP)).unflatten(0, (-1, GROUP))
    scales = scales_for(blocks.abs().amax((1, 3), keepdim=True), LARGEST_FP8)
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    tensors = {"weight": codes.view(weight.shape), "weight_scale_inv": scales[:, 0, :, 0]}
    return (codes.float() * scales).view(weight.shape), tensors


def pack_int4(weight: Any) -> tuple[Any, dict[str, Any]]:
    groups = weight.float().unflatten(-1, (-1, GROUP))
    scales = scales_for(groups.abs().amax(-1, keepdim=True), 7)
    codes = (groups / scales).round()
    nibbles = (codes + 8).to(torch.uint8).flatten(-2)
    tensors = {
        "weight_packed": (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(torch.int32),
        "weight_scale": scales[..., 0].bfloat16(),
        "weight_shape": torch.tensor(weight.shape),
    }
    return (codes * scales).view(weight.shape), tensors


def is_packed(name: str, tensor: Any) -> bool:
    """Tells whether a tensor is a matrix of a layer, other than a router's."""
    return ".layers." in name and tensor.dim() >= 2 and not name.endswith(".gate.weight")


@dataclass
class Packing:
    # It returns the values that a weight is rounded to, and the tensors that store them.
    pack: Callable[[Any], tuple[Any, dict[str, Any]]]
    config: dict[str, Any]

    def round_weights(self, model: Any) -> None:
        for name, tensor in model.named_parameters():
            if is_packed(name, tensor):
                tensor.copy_(self.pack(tensor)[0])

    def pack_checkpoint(self, folder: Path) -> None:
        """Rewrites a checkpoint of one file, whose weights have been through round_weights()."""
        path = folder / "model.safetensors"
        tensors: dict[str, Any] = {}
        for name, tensor in safetensors.torch.load(path.read_bytes()).items():
            if is_packed(name, tensor):
                values, parts = self.pack(tensor)
                assert torch.equal(values, tensor.float()), name
                tensors |= {name.removesuffix("weight") + part: parts[part] for part in parts}
            else:
                tensors[name] = tensor
        safetensors.torch.save_file({name: t.contiguous() for name, t in tensors.items()}, path)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(
            json.dumps(config | {"quantization_config": self.config})
        )


INT4_WEIGHTS = {
    "num_bits": 4,
    "type": "int",
    "symmetric": True,
    "strategy": "group",
    "group_size": GROUP,
}
PACKINGS = {
    "fp8": Packing(
        pack_fp8,
        {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [GROUP, GROUP],
        },
    ),
    "int4": Packing(
        pack_int4,
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": INT4_WEIGHTS}},
            "ignore": ["lm_head", r"re:.*\.gate$"],
        },
    ),
}


@contextlib.contextmanager
def round_inputs_to_fp8(model: Any) -> Iterator[None]:
    """Makes a model's packed products round their inputs to FP8, in groups, for a while."""

    def rounded(_module: Any, inputs: tuple[Any]) -> Any:
        groups = inputs[0].float().unflatten(-1, (-1, GROUP))
        scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-20) / LARGEST_FP8
        codes = (groups / scales).clamp(-LARGEST_FP8, LARGEST_FP8).to(torch.float8_e4m3fn)
        return (codes.float() * scales).flatten(-2).to(inputs[0].dtype)

    with contextlib.ExitStack() as hooks:
        for module in model.model.layers.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(rounded))
        yield
