import pytest

from sayso._kernels import Processor, instruction_sets


@pytest.fixture(scope="session", params=instruction_sets())
def isa(request):
    return request.param


@pytest.fixture(scope="session")
def processor(isa):
    return Processor(isa, 2)
