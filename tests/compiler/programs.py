"""Compiles for a device that need not exist."""

from vgfserve.compiler import Target, compile_graph, read_graph
from vgfserve.vgf import read_vgf


def compile_vgf(vgf, target=None, **arguments):
    file = read_vgf(vgf)
    (segment,), (code,) = file.segments, file.modules
    module = read_graph(code.code, code.entry_point, file.graph_constants(segment))
    return compile_graph(module, [port.shape for port in module.inputs], target or Target(), **arguments)
