"""Float functions beyond TOSA's, which PyTorch's programs need."""

from vgfserve.compiler.kernels import precise, rounded
from vgfserve.compiler.kernels.meanings import elementwise
from vgfserve.spirv.enums import Glsl

elementwise("ATAN2")(lambda _, y, x: precise.atan2(y, x))
elementwise("COSINE")(lambda _, x: precise.cosine(x))
elementwise("DIVIDE")(lambda _, a, b: rounded.divide(a, b))
elementwise("EXPM1")(lambda _, x: precise.expm1(x))
elementwise("FMOD")(lambda _, a, b: rounded.remainder(a, b))
elementwise("LOG10")(lambda _, x: precise.log10(x))
elementwise("LOG1P")(lambda _, x: precise.log1p(x))
elementwise("LOG2")(lambda _, x: precise.log2(x))
elementwise("POWER")(lambda _, base, exponent: precise.power(base, exponent))
elementwise("ROUND")(lambda _, x: x.glsl(Glsl.ROUND_EVEN))
elementwise("SINE")(lambda _, x: precise.sine(x))
elementwise("SQRT")(lambda _, x: rounded.square_root(x))
elementwise("TRUNC")(lambda _, x: x.glsl(Glsl.TRUNC))
