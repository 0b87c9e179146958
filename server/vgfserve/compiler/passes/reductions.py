from vgfserve.compiler.ir import Graph
from vgfserve.compiler.passes.settings import Settings


def merge_reductions(graph: Graph, _: Settings) -> Graph:
    return graph
