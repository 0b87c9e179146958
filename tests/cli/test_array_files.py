import ml_dtypes
import numpy as np
import pytest

from vgfclient import TensorSpec
from vgfserve.cli.arrays import load_arrays, save_arrays
from vgfserve.cli.errors import CommandError

A, B = np.arange(6, dtype=np.int32).reshape(2, 3), np.float32([0.5, 1.5])
SPECS = [TensorSpec("a", A.dtype, A.shape, None), TensorSpec("out:1/b", B.dtype, B.shape, None)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("lr=0.1.npy", np.asfortranarray(A.astype(">i4")))
    np.savez_compressed("named.npz", **{"out:1/b": B, "a": A})
    np.savez("positional.npz", A, B)
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "text.npy").write_text("1,2,3\n")
    (tmp_path / "empty.npy").touch()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:-30])


@pytest.mark.parametrize(
    "arguments",
    ["a.npy b.npy", "b.npy a=a.npy", "lr=0.1.npy b.npy", "a=lr=0.1.npy b.npy", "named.npz", "positional.npz"],
)
def test_every_way_to_give_inputs_reads_the_same(arguments):
    arrays = load_arrays(arguments.split(), SPECS)
    np.testing.assert_array_equal(arrays["a"], A, strict=True)
    np.testing.assert_array_equal(arrays["out:1/b"], B, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy b.npy b.npy", "got 3 arrays"),
        ("c=a.npy", "no 'c'; expected"),
        ("a=a.npy named.npz", "given twice"),
        ("a=named.npz", "names its own arrays"),
        *((name, f"{name} is not a readable") for name in ("cut.npy", "cut.npz", "empty.npy")),
        *((name, "expected an array of numbers") for name in ("text.npy", "objects.npy")),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(CommandError, match=message):
        load_arrays(arguments.split(), SPECS)


@pytest.mark.parametrize("file", ["out.npy", "OUT.NPY", "out.npz"])
@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_what_is_saved_loads_again(tmp_path, file, dtype):
    array = B.astype(dtype)
    save_arrays(tmp_path / file, {"file": array})
    loaded = load_arrays([file], [TensorSpec("file", array.dtype, array.shape, None)])
    np.testing.assert_array_equal(loaded["file"], array, strict=True)
