"""Whether this machine has a GPU, as marks for the tests that need one or need none."""

import pytest

from llknn import InputError
from llknn.devices import open_device

try:
    open_device("cuda")
    _FAULT = ""
except InputError as error:
    _FAULT = str(error)

needs_gpu = pytest.mark.skipif(bool(_FAULT), reason="no usable GPU")
needs_no_gpu = pytest.mark.skipif(not _FAULT, reason="this machine has a GPU")
CUDA = pytest.param("cuda", marks=needs_gpu)
