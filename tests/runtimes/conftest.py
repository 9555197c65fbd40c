import pytest
from safetensors.numpy import save_file

from bench.random_rwkv import write_gguf
from tests.runtimes import rwkv_cases


@pytest.fixture(scope="session")
def rwkv_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rwkv")
    for version in (4, 7):
        save_file(rwkv_cases.tensors(version), folder / f"{version}.safetensors")
    write_gguf(folder / "7.gguf", rwkv_cases.tensors(7), "F32")
    return folder
