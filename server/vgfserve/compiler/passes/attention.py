from vgfserve.compiler.ir import Graph
from vgfserve.compiler.passes.settings import Settings


def find_attention(graph: Graph, _: Settings) -> Graph:
    return graph
