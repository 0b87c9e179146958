import numpy as np

from vgfserve.protocol.tensors import TensorSpec


def test_a_dynamic_tensor_has_no_static_bytes():
    sizes = [TensorSpec("x", np.dtype(np.int16), shape).static_bytes for shape in [(2, 3), (), (-1, -1)]]
    assert sizes == [12, 2, 0]
