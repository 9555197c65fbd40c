import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from sayso.errors import ModelError
from sayso.weights.folder import read_tensors
from sayso.weights.mxfp4 import join_mxfp4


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
