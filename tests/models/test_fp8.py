import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sayso
from sayso.errors import ModelError, UnsupportedModel
from tests.models import families
from tests.models.families import CONFIGS
from tests.models.measuring import measured


def decoded(codes):
    """E4M3 moved into float16's fields, where its exponent's bias is 8 too large."""
    bits = codes.astype(np.uint16)
    return (bits >> 7 << 15 | (bits & 127) << 7).view(np.float16).astype(np.float32) * 256


def write_fp8(folder, name, block, change=lambda weights: weights):
    """Its projections become random codes. Returns the weights that they stand for."""
    random, stored, meant = np.random.default_rng(0), {}, families.tensors(name)
    for key, values in meant.items():
        if "_proj" in key and values.ndim == 2:
            codes = random.choice(np.r_[:127, 128:255], values.shape).astype(np.uint8)
            grid = -(-np.array(values.shape) // block) if block else ()
            scales = np.asarray(random.uniform(1e-4, 1e-3, grid), np.float32)
            spread = np.kron(scales, np.ones(block or values.shape, np.float32))
            meant[key] = decoded(codes) * spread[: values.shape[0], : values.shape[1]]
            stored |= {key: codes, f"{key}_scale_inv": scales}
            stored[key.replace(".weight", ".activation_scale")] = np.array(0.5, np.float32)
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": block}}
    families.write_folder(folder, name, CONFIGS[name] | config, change(meant | stored))

    # NumPy has no such type, so the codes were saved as bytes.
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"U8"', b'"F8_E4M3"')
    (folder / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + data[end:]
    )
    return meant


@pytest.mark.parametrize(
    ("name", "block", "quantize"),
    [("ministral3", None, "q8_0"), ("deepseek-v3", [128, 64], "none")],
)
def test_fp8_gives_the_bits_of_the_floats_that_it_stands_for(tmp_path, name, block, quantize):
    meant = write_fp8(tmp_path / "fp8", name, block)
    floats = families.write_folder(tmp_path / "floats", name, weights=meant)
    expected = measured(floats, name, quantize=quantize)

    assert np.isfinite(expected).all()
    assert_array_equal(measured(tmp_path / "fp8", name, quantize=quantize), expected)


def test_scales_that_do_not_fit_the_blocks_are_refused(tmp_path):
    key = "model.layers.0.mlp.up_proj.weight_scale_inv"
    write_fp8(tmp_path, "smollm3", [64, 64], lambda weights: weights | {key: weights[key][1:]})

    with pytest.raises(ModelError, match=rf"{key}.*\(2, 2\).*\(3, 2\)"):
        sayso.load(tmp_path, threads=1)


def test_codes_without_their_scales_are_refused_by_type(tmp_path):
    write_fp8(tmp_path, "smollm3", None, lambda all: {k: all[k] for k in all if "_inv" not in k})

    with pytest.raises(UnsupportedModel, match="F8_E4M3"):
        sayso.load(tmp_path, threads=1)
