"""The native runtime against libllama, on files from llama.cpp's converter and quantizer."""

import gguf
import numpy as np
import pytest

from sayso.weights.gguf import read_gguf
from tests.models import families
from tests.models.measuring import measured
from tests.support.tiny import finish

llama_cpp = pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")

TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ4_XS", "Q3_K", "Q2_K"]
ARCHITECTURES = ["llama-3", "mistral", "qwen2", "qwen3", "gemma3", "phi3-long", "gpt2", "bert"]
# Here libllama departs from transformers, which tests/models holds us to: it leaves out Phi-3's
# window, takes LongRoPE's long factors in any context that it can make, and ignores beta_fast.
OTHERWISE = {"phi3-window", "phi3-short", "qwen3-yarn"}
# It also rounds YaRN's bounds whatever the file says, and guesses GLM's router from the model's
# size. So these files are given the settings under which it is right.
_ROUNDED_BOUNDS = {"rope.scaling.yarn_truncate": True}
AGREED = {"gpt-oss": _ROUNDED_BOUNDS, "glm4-moe-lite": {"expert_gating_func": 2}}
MXFP4 = "gpt-oss-mxfp4"


def quantized(folder, name, mix, pure=False):
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}")
    parameters.nthread, parameters.pure = 1, pure
    source, path = families.write_gguf(folder / "F32.gguf", name), folder / f"{mix}.gguf"
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(path), parameters) == 0
    return path


def widened(path):
    """The same weights as floats, for which nothing rounds the activations."""
    reader, wide = gguf.GGUFReader(path), path.with_name("widened.gguf")
    writer = gguf.GGUFWriter(wide, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    return finish(writer, wide)


def mean_errors(path, name):
    """Ours and libllama's against the widened file, and then against each other."""
    exact = measured(widened(path), name, "native")
    ours, theirs = measured(path, name, "native"), measured(path, name, "llamacpp")
    return [np.abs(a - b).mean() for a, b in ((ours, exact), (theirs, exact), (ours, theirs))]


def matrix_types(path):
    return {t.type for name, t in read_gguf(path).tensors.items() if "blk" in name and t.shape[1:]}


@pytest.mark.parametrize("name", sorted(families.CONFIGS.keys() - {*OTHERWISE, MXFP4}))
def test_float_files_match(tmp_path, name):
    path = families.write_gguf(tmp_path / "F32.gguf", name, AGREED.get(name))

    assert measured(path, name, "native") == pytest.approx(
        measured(path, name, "llamacpp"), abs=0.04
    )


def test_mxfp4_experts_match(tmp_path):
    """Rounded activations send a few tokens to another expert, so the median is compared."""
    path = families.write_gguf(tmp_path / "MXFP4.gguf", MXFP4, _ROUNDED_BOUNDS)
    apart = np.abs(measured(path, MXFP4, "native") - measured(path, MXFP4, "llamacpp"))

    assert np.median(apart) < 0.025


@pytest.mark.parametrize("type", TYPES)
def test_each_weight_type_matches(tmp_path, type):
    path = quantized(tmp_path, "llama", type + "_S" * (type in ("Q3_K", "Q4_K", "Q5_K")), pure=True)
    ours, _, apart = mean_errors(path, "llama")

    assert matrix_types(path) == {type}
    assert ours < 0.04 and apart < 0.07


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_M"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_usual_mixes_match(tmp_path, name, mix):
    path = quantized(tmp_path, name, mix)
    ours, _, apart = mean_errors(path, name)

    assert matrix_types(path) >= {mix[:4], "Q6_K"}
    assert ours < 0.05 and apart < 0.1
