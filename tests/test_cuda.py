import pytest
import torch

from cotsweep.bench.gpu_checks import TESTS


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", TESTS)
def test_on_a_gpu(name):
    TESTS[name](torch.device("cuda"))
