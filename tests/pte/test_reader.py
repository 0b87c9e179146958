"""Whole programs as tables, whether or not `read_vgf` would accept them."""

import pytest

from tests.support.pte import Method, program
from vgfserve.pte import (
    ControlFlow,
    Delegate,
    DelegateCall,
    KernelCall,
    PteFormatError,
    Tensor,
    TensorList,
    is_pte,
    read_pte,
)

PAYLOAD = b"whatever the back end keeps"


def read(*methods, **options):
    return read_pte(memoryview(program(PAYLOAD, *methods, **options)))


def mixed_method():
    method = Method()
    x, y, z = (method.tensor([1, 3, 2, 2], dim_order=[0, 2, 3, 1]) for _ in range(3))
    method.inputs, method.outputs = [x], [z]
    method.delegate(x, y, backend="AnyBackend")
    method.instruction("Free")
    method.kernel("aten::add.out", y, method.number(0.5), method.number(2), z, z)
    method.instruction("Jump")
    return method


@pytest.mark.parametrize("inline", [False, True])
def test_methods_have_their_values_instructions_and_delegates(inline):
    forward, empty = read(mixed_method(), Method("empty"), inline=inline).methods

    delegate = Delegate("AnyBackend", memoryview(PAYLOAD))
    assert (forward.name, forward.inputs, forward.outputs) == ("forward", (0,), (2,))
    assert forward.values == (*[Tensor(0, (1, 3, 2, 2), (0, 2, 3, 1))] * 3, 0.5, 2)
    assert forward.delegates == (delegate,)
    assert forward.instructions == (
        DelegateCall(delegate, (0, 1)),
        KernelCall("aten::add.out", (1, 3, 4, 2, 2)),
        ControlFlow(),
    )
    assert (empty.name, empty.values, empty.instructions) == ("empty", (), ())


def test_lists_addresses_and_constants_are_read():
    method = Method()
    x, weight, number = method.planned([2], 64), method.tensor([3], dataIndex=1), method.number(7)
    for kind, *items in (
        ("Integers", number, number),
        ("OptionalTensors", -1, x),
        ("Reals", 0.5),
        ("Booleans", 1),
    ):
        method.list_of(kind, *items)
    values = read(method, constants=[b"abc"]).methods[0].values

    assert (values[x].address, values[x].data) == ((1, 64), None)
    assert (values[weight].address, bytes(values[weight].data)) == (None, b"abc")
    assert values[3:] == ((7, 7), TensorList((None, x)), (0.5,), (True,))


@pytest.mark.parametrize(("kind", "item"), [("Integers", 0), ("Tensors", 3)])
def test_a_list_holds_values_of_its_own_kind(kind, item):
    method = mixed_method()
    method.list_of(kind, item)
    with pytest.raises(PteFormatError, match=f"a list holds value {item}, which is of another kind"):
        read(method)


@pytest.mark.parametrize("inline", [False, True])
def test_a_delegates_bytes_are_not_copied(inline):
    data = bytearray(program(PAYLOAD, mixed_method(), inline=inline))
    [delegate] = read_pte(memoryview(data)).methods[0].delegates
    data[data.index(PAYLOAD)] = ord("W")
    assert bytes(delegate.data[:8]) == b"Whatever"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda method: method.inputs.append(99), "value index 99"),
        (lambda method: method.outputs.append(-1), "value index -1"),
        (lambda method: method.kernel("aten::abs.out", 0, 99), "value index 99"),
        (lambda method: method.delegate(99), "value index 99"),
        (lambda method: method.instruction("KernelCall", target=7), "operator index 7"),
        (lambda method: method.instruction("DelegateCall", target=7), "delegate index 7"),
        (lambda method: method.list_of("Integers", 99), "value index 99"),
        (lambda method: method.list_of("OptionalTensors", -2), "value index -2"),
        (lambda method: method.tensor([1], dataIndex=7), "constant index 7"),
        (lambda method: method.planned([1], 0, dataIndex=1), "initial values index 0"),
    ],
)
def test_every_index_is_checked(change, message):
    method = mixed_method()
    change(method)
    with pytest.raises(PteFormatError, match=f"is damaged: {message} is out of range"):
        read(method)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "cut short: the delegate's segment"),
        (lambda data: data[:60], "is damaged"),
        (lambda data: data.replace(b"eh00", b"xx00"), "no extended header"),
        (lambda data: data.replace(b"ET12", b"ET13"), "format ET13, not ET12"),
        (lambda data: b"VGF1" + bytes(200), "not an ExecuTorch program"),
    ],
)
def test_damaged_and_foreign_bytes_are_refused(change, message):
    with pytest.raises(PteFormatError, match=message):
        read_pte(memoryview(change(program(PAYLOAD, mixed_method()))))


def test_every_program_of_the_corpus_is_read(shared):
    paths = list(shared.rglob("*.pte"))
    assert paths
    for path in paths:
        data = memoryview(path.read_bytes())
        assert is_pte(data)
        delegates = [delegate for method in read_pte(data).methods for delegate in method.delegates]
        assert all(each.data[:4] == b"VGF1" for each in delegates if each.backend == "VgfBackend"), path
