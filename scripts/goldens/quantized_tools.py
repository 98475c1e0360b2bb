"""Quantises a model folder with each format's own tool, for quantized.py.

Every function here takes the folder of a 16-bit model and the folder to write. It returns the
quantised model in F32, with weights that the tool, or transformers, has decoded from what was
written. Nothing here decodes a format itself.

Transformers cannot serve as the decoder for most of these files on a CPU: it rounds the weights of
compressed-tensors to 16 bits, and assumes that all blocks of FP8 have one size.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file, save_file

Settings = dict[str, Any]
PROJECTIONS = {"gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1, "down_proj": 2, "w2": 2}


def load(folder: Path, dtype: Any = torch.float32, **options: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **options)


def with_weights(model: Any, weights: dict[str, Any]) -> Any:
    """Replaces the weights of the modules that `weights` name.

    Tools change the classes of transformers, so `model` must be loaded before any of them runs.
    """
    model.requires_grad_(False)
    for stored_name, weight in weights.items():
        name = stored_name.replace("backbone.", "model.")
        if ".experts." not in name:
            model.get_submodule(name).weight.copy_(weight)
            continue
        owner, expert, projection = name.rsplit(".", 2)
        experts = model.get_submodule(owner)
        if not hasattr(experts, "gate_up_proj"):
            getattr(experts, projection)[int(expert)].copy_(weight)
            continue
        places = [*experts.gate_up_proj[int(expert)].chunk(2), experts.down_proj[int(expert)]]
        places[PROJECTIONS[projection]].copy_(weight)
    return model


def patch_config(folder: Path, quantization: Settings | None) -> None:
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = quantization
    config = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def make_multimodal(folder: Path) -> None:
    """Gives a text model the config and the names that it has as a part of a multimodal one."""
    text = json.loads((folder / "config.json").read_text())
    del text["architectures"]
    config = {
        "model_type": text["model_type"].removesuffix("_text"),
        "quantization_config": text.pop("quantization_config"),
        "text_config": text,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    tensors = load_file(folder / "model.safetensors")
    renamed = {
        re.sub(r"^model\.(language_model\.)?", "model.language_model.", name): t
        for name, t in tensors.items()
    }
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})


def samples(model: Any) -> list[Any]:
    return list(torch.randint(model.config.get_text_config().vocab_size, (8, 1, 128)))


def compressed_tensors(source: Path, out: Path, **recipe: Any) -> Any:
    import datasets
    import llmcompressor
    from compressed_tensors.compressors import BaseCompressor
    from llmcompressor.modifiers.quantization import QuantizationModifier

    plain, model = load(source), load(source, "auto")
    rows = [{"input_ids": ids[0].tolist(), "attention_mask": [1] * 128} for ids in samples(model)]
    llmcompressor.oneshot(
        model=model,
        processor=transformers.AutoTokenizer.from_pretrained(source),
        recipe=QuantizationModifier(**recipe),
        dataset=datasets.Dataset.from_list(rows),
        pipeline="basic",
    )
    model.save_pretrained(out, save_compressed=True)
    # The tool rounds the scales of norms that are stored less one.
    for name, scale in plain.requires_grad_(False).named_parameters():
        if name.endswith("norm.weight"):
            scale.copy_(model.get_parameter(name).detach())
    weights = {}
    for name, module in model.named_modules():
        scheme = getattr(module, "quantization_scheme", None)
        if scheme is not None and scheme.weights is not None:
            state = dict(module.state_dict())
            if state["weight_scale"].is_floating_point():
                state["weight_scale"] = state["weight_scale"].float()
            compressor = BaseCompressor.get_value_from_registry(scheme.format)
            weights[name] = compressor.decompress(state, scheme)["weight"]
    return with_weights(plain, weights)


def relabelled_fp8(source: Path, out: Path, config: Settings, **recipe: Any) -> Any:
    """Gives compressed-tensors' FP8 the config and names of Qwen's and AutoFP8's checkpoints."""
    model = compressed_tensors(source, out, **recipe)
    patch_config(out, {"quant_method": "fp8"} | config)
    if "weight_block_size" in config:
        tensors = load_file(out / "model.safetensors")
        renamed = {name.replace("_scale", "_scale_inv"): t for name, t in tensors.items()}
        save_file(renamed, out / "model.safetensors", {"format": "pt"})
    return model


def transformers_fp8(source: Path, out: Path, **settings: Any) -> Any:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    # The check asks for a GPU, which only running the quantised model needs.
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        config = transformers.FineGrainedFP8Config(**settings)
        model = load(source, "auto", quantization_config=config)
    model.save_pretrained(out, save_original_format=False)
    # Loading these files on a CPU would ignore the experts' scales.
    plain, tensors = load(source).requires_grad_(False), load_file(out / "model.safetensors")
    for name, weight in plain.named_parameters():
        if (scales := tensors.get(f"{name}_scale_inv")) is not None:
            stored = {"weight": tensors[name], "weight_scale_inv": scales.float()}
            weight.copy_(Fp8Dequantize(None).convert(stored)["weight"])
    return plain


def weight_of(layer: Any, inputs: int) -> Any:
    """Lets a tool's own quantised layer multiply the identity matrix, in F32."""
    layer.scales, layer.bias = layer.scales.float(), None
    if hasattr(layer, "g_idx"):
        del layer.g_idx  # It is in the plain order, and with it only square layers work.
    return layer(torch.eye(inputs)).T


def auto_round(source: Path, out: Path, export: str, **settings: Any) -> Any:
    from auto_round import AutoRound
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    plain, tokenizer = load(source), transformers.AutoTokenizer.from_pretrained(source)
    tool = AutoRound(load(source, "auto"), tokenizer, iters=0, disable_opt_rtn=True, **settings)
    tool.quantize()
    model = tool.save_quantized(str(out), format=export)
    weights = {}
    for name, layer in model.named_modules():
        if hasattr(layer, "w_bit"):
            packed = (layer.qweight, layer.qzeros, layer.scales.float())
            weights[name] = dequantize_gemm(*packed, layer.w_bit, layer.group_size).T
        elif hasattr(layer, "qweight"):
            weights[name] = weight_of(layer, layer.infeatures)
    return with_weights(plain, weights)


def gptqmodel(source: Path, out: Path, **settings: Any) -> Any:
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    os.environ["GPTQMODEL_CPU_WORKERS"] = "2"  # Its default is too low on a machine with two cores.
    plain = load(source)
    config = QuantizeConfig(device="cpu", offload_to_disk=False, **settings)
    tool = GPTQModel.load(str(source), config)
    rows = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in samples(tool)]
    tool.quantize(rows, backend=BACKEND.TORCH)
    tool.save(str(out))
    weights = {}
    loaded = GPTQModel.load(str(out), backend=BACKEND.TORCH, dtype=torch.float16)
    for name, layer in loaded.model.named_modules():
        if hasattr(layer, "qweight"):
            layer.scales = layer.scales.float()
            weights[name] = layer.dequantize_weight().T
    return with_weights(plain, weights)


def modelopt(
    source: Path, out: Path, overrides: dict[str, Settings], plain_modules: tuple[str, ...] = ()
) -> Any:
    """Quantises weights, inputs and KV to FP8 by tensor, apart from the modules that are named."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor

    rules = [*mtq.FP8_DEFAULT_CFG["quant_cfg"], *mtq.FP8_KV_CFG["quant_cfg"]]
    rules += [{"quantizer_name": f"*{module}.*", "enable": False} for module in plain_modules]
    for module, settings in overrides.items():
        weights = {"num_bits": (4, 3)} | settings
        rules.append({"quantizer_name": f"*{module}.weight_quantizer", "cfg": weights})
        if "block_sizes" in settings:
            rules.append({"quantizer_name": f"*{module}.input_quantizer", "enable": False})
    plain, model = load(source), load(source, "auto")
    config = mtq.FP8_DEFAULT_CFG | {"quant_cfg": rules}
    mtq.quantize(model, config, lambda model: [model(ids) for ids in samples(model)])
    export_hf_checkpoint(model, export_dir=out)
    patch_config(out, None)  # Older versions wrote only hf_quant_config.json.

    tensors, weights = load_file(out / "model.safetensors"), {}
    for name in [n.removesuffix(".weight_scale") for n in tensors if n.endswith(".weight_scale")]:
        codes, scale = tensors[f"{name}.weight"], tensors[f"{name}.weight_scale"]
        blocks = overrides.get(name.split(".")[-1], {}).get("block_sizes")
        scale = scale.reshape(len(scale), -1) if scale.dim() > 0 else scale
        packed = FP8QTensor(codes.shape, torch.float32, codes)
        weights[name] = packed.dequantize(scale=scale, block_sizes=blocks)
    return with_weights(plain, weights)


def old_compressed_tensors(source: Path, out: Path) -> Any:
    """Packs inputs in a shuffled order, which later versions of the library no longer write."""
    sys.path.insert(0, os.environ["OLD_COMPRESSED_TENSORS"])
    from compressed_tensors import compressors, quantization

    args = quantization.QuantizationArgs(num_bits=4, group_size=32, actorder="group")
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=args)
    config = quantization.QuantizationConfig(
        config_groups={"group_0": scheme}, format="pack-quantized", ignore=["lm_head"]
    )
    shutil.copytree(source, out)
    patch_config(out, config.model_dump(mode="json"))
    tensors, weights = load_file(out / "model.safetensors"), {}
    compressor = compressors.PackedQuantizationCompressor(config)
    orders: dict[int, Any] = {}
    for name in [n.removesuffix(".weight") for n in tensors if n.endswith("proj.weight")]:
        weight = tensors.pop(f"{name}.weight")
        order = orders.setdefault(weight.shape[1], torch.randperm(weight.shape[1]))
        g_idx = (order.argsort() // 32).int()
        scale = weight[:, order].unflatten(1, (-1, 32)).abs().amax(-1) / 7.5
        packed = compressor.compress_weight(weight, scale, args, g_idx=g_idx)
        packed |= {"weight_scale": scale, "weight_g_idx": g_idx}
        tensors |= {f"{name}.{key}": tensor for key, tensor in packed.items()}
        weights[name] = compressor.decompress_weight(packed | {"weight_scale": scale.float()}, args)
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    return with_weights(load(source), weights)


def mxfp4_blocks(source: Path, out: Path) -> Any:
    """Packs experts in the layout of gpt-oss with modelopt, and unpacks them with transformers."""
    from modelopt.torch.quantization.qtensor import MXFP4QTensor
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    load(source, "auto").save_pretrained(out, save_original_format=False)
    patch_config(out, transformers.Mxfp4Config(["model.layers.*.self_attn", "lm_head"]).to_dict())
    tensors = load_file(out / "model.safetensors")
    model = load(source).requires_grad_(False)
    # gpt-oss holds its matrices transposed, and its gates' rows alternate already.
    is_gpt_oss = model.config.model_type == "gpt_oss"
    for name in [name for name in tensors if ".experts." in name and name.endswith("proj")]:
        weight = tensors.pop(name).transpose(1, 2) if is_gpt_oss else tensors.pop(name)
        is_gated = name.endswith("gate_up_proj") and not is_gpt_oss
        if is_gated:
            weight = torch.stack(weight.chunk(2, dim=1), dim=2).flatten(1, 2)
        packed, scales = MXFP4QTensor.quantize(weight.contiguous(), block_size=32)
        blocks = packed._quantized_data.reshape(*weight.shape[:2], -1, 16)
        scales = scales.reshape(blocks.shape[:3])
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
        if is_gated:
            decoded = torch.cat([decoded[:, ::2], decoded[:, 1::2]], dim=1)
        model.get_parameter(name).copy_(decoded.transpose(1, 2) if is_gpt_oss else decoded)
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    return model
