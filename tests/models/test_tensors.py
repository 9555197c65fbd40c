import gguf
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from sayso.errors import ModelError, UnsupportedModel
from sayso.weights.folder import read_tensors
from sayso.weights.gguf import read_gguf
from sayso.weights.mxfp4 import join_mxfp4
from tests.models import families
from tests.models.measuring import measured
from tests.support.programs import random_matrix
from tests.support.rewrite import rewritten


def published(folder, blocks, scales):
    save_file({"w_blocks": blocks, "w_scales": scales}, folder / "model.safetensors")
    tensors = read_tensors(folder / "model.safetensors")
    return join_mxfp4(tensors["w_blocks"], tensors["w_scales"])


def test_published_mxfp4_has_the_values_that_its_format_defines(tmp_path):
    random = np.random.default_rng(0)
    blocks = random.integers(256, size=(2, 6, 3, 16), dtype=np.uint8)
    scales = random.integers(110, 140, (2, 6, 3), dtype=np.uint8)
    codes = np.stack([blocks & 15, blocks >> 4], -1).reshape(2, 6, 3, 32)
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    expected = (values * 2.0 ** (scales[..., None] - 127.0)).reshape(2, 6, 96)
    tensor = published(tmp_path, blocks, scales)

    assert_array_equal(tensor.floats(), expected)
    odd = np.arange(1, 12, 2)
    assert_array_equal(tensor.take_rows(odd).floats(), expected.reshape(12, 96)[odd])


def test_codes_and_scales_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(ModelError, match="w_blocks and w_scales"):
        published(tmp_path, np.zeros((4, 3, 16), np.uint8), np.zeros((4, 2), np.uint8))


def test_tables_and_vectors_of_odd_types_are_read_exactly(tmp_path):
    source = families.write_gguf(tmp_path / "F32.gguf", "gpt2")
    originals = {tensor.name: tensor.data for tensor in gguf.GGUFReader(source).tensors}
    table, values = random_matrix("IQ2_XS", *originals["position_embd.weight"].shape)
    q5_1 = gguf.GGMLQuantizationType.Q5_1
    norm = gguf.quantize(originals["output_norm.weight"], q5_1)
    odd = {
        "position_embd.weight": (table.reshape(len(values), -1), "IQ2_XS"),
        "output_norm.weight": (norm, "Q5_1"),
    }
    wide = {
        "position_embd.weight": (values, "F32"),
        "output_norm.weight": (gguf.dequantize(norm, q5_1), "F32"),
    }

    assert_array_equal(
        measured(rewritten(source, tmp_path / "odd.gguf", odd), "gpt2"),
        measured(rewritten(source, tmp_path / "wide.gguf", wide), "gpt2"),
    )


def test_a_type_without_kernels_is_refused_by_name(tmp_path):
    source = families.write_gguf(tmp_path / "F32.gguf", "gpt2")
    rows, width = read_gguf(source).tensors["token_embd.weight"].shape
    table = {"token_embd.weight": (np.zeros((rows, width // 64 * 36), np.uint8), "NVFP4")}

    with pytest.raises(UnsupportedModel, match="NVFP4"):
        measured(rewritten(source, tmp_path / "odd.gguf", table), "gpt2")
