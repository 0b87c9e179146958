"""Functions beyond TOSA's, which PyTorch's programs need."""

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import precise, rounded
from vgfserve.compiler.kernels.meanings import elementwise
from vgfserve.compiler.kernels.operators.elementwise import narrow
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import Value

elementwise("ATAN2")(lambda _, y, x: precise.atan2(y, x))
elementwise("COSINE")(lambda _, x: precise.cosine(x))
elementwise("DIVIDE")(lambda _, a, b: rounded.divide(a, b))
elementwise("EXPM1")(lambda _, x: precise.expm1(x))
elementwise("FMOD")(lambda _, a, b: rounded.remainder(a, b))
elementwise("LOG10")(lambda _, x: precise.log10(x))
elementwise("LOG1P")(lambda _, x: precise.log1p(x))
elementwise("LOG2")(lambda _, x: precise.log2(x))
elementwise("ROUND")(lambda _, x: x.glsl(Glsl.ROUND_EVEN))
elementwise("SINE")(lambda _, x: precise.sine(x))
elementwise("SQRT")(lambda _, x: rounded.square_root(x))
elementwise("TRUNC")(lambda _, x: x.glsl(Glsl.TRUNC))


@elementwise("POWER")
def _power(node: Node, base: Value, exponent: Value) -> Value:
    if node.dtype.is_float:
        return precise.power(base, exponent)
    result = _whole_power(Wide.of(base), Wide.of(exponent), node.dtype.bits, node.inputs[1])
    return result.packed() if node.dtype.is_wide else narrow(node.dtype, result.low)


def _whole_power(base: Wide, exponent: Wide, width: int, exponents: Node) -> Wide:
    """By squaring. A negative exponent leaves only the powers of 1 and -1; the others are 0."""
    if exponents.contents is not None:
        width = max(1, min(width, exponents.contents.extent[1].bit_length()))
    result, square = base.like(1), base
    for bit in range(width):
        word = exponent.high if bit >= 32 else exponent.low
        result = result.where((word & 1 << bit % 32).equals(0), result * square)
        square *= square
    return result.where((exponent.high >= 0) | abs(base).equals(1), 0)
