from vgfserve.compiler.ir import Graph
from vgfserve.compiler.passes.settings import Settings


def move_transposes(graph: Graph, _: Settings) -> Graph:
    return graph
