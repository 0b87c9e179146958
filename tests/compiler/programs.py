"""Compiles for a device that need not exist."""

from vgfserve.compiler import Budget, Options, Target, compile_graph, read_graph
from vgfserve.vgf import read_vgf


def read_module(vgf):
    file = read_vgf(vgf)
    (segment,), (code,) = file.segments, file.modules
    return read_graph(code.code, code.entry_point, file.graph_constants(segment))


def compile_module(module, target=None, *, shapes=None, budget=None, cache=None, **options):
    shapes = shapes or [port.shape for port in module.inputs]
    options = Options(verify=True, **options)
    return compile_graph(module, shapes, target or Target(), options, budget or Budget(), cache)


def compile_vgf(vgf, target=None, **arguments):
    return compile_module(read_module(vgf), target, **arguments)
