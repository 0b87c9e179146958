"""The rewrites that lead from a checked graph to one that the kernel families cover."""

from collections.abc import Callable

from vgfserve.compiler.ir import Graph
from vgfserve.compiler.passes.attention import find_attention
from vgfserve.compiler.passes.constants import fold_constants
from vgfserve.compiler.passes.convolutions import lower_convolutions
from vgfserve.compiler.passes.fourier import lower_fourier_transforms
from vgfserve.compiler.passes.grouped import join_groups
from vgfserve.compiler.passes.interface import add_request_axis, isolate_interface
from vgfserve.compiler.passes.layouts import lay_out_contractions
from vgfserve.compiler.passes.merging import merge_products
from vgfserve.compiler.passes.motion import lower_motion_searches
from vgfserve.compiler.passes.operands import normalise_operands
from vgfserve.compiler.passes.pools import lower_pools
from vgfserve.compiler.passes.reductions import merge_reductions
from vgfserve.compiler.passes.rounding import relax_rounding
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.passes.simplify import merge_common_subexpressions, simplify_views
from vgfserve.compiler.passes.splitting import split_concatenations, split_long_reductions
from vgfserve.compiler.passes.state import place_state
from vgfserve.compiler.passes.transposes import move_transposes
from vgfserve.compiler.verify import verify

Pass = Callable[[Graph, Settings], Graph]

PASSES: tuple[Pass, ...] = (
    normalise_operands,
    fold_constants,
    find_attention,
    join_groups,
    merge_products,
    lower_fourier_transforms,
    lower_motion_searches,
    lower_pools,
    lower_convolutions,
    fold_constants,
    move_transposes,
    merge_reductions,
    lay_out_contractions,
    split_long_reductions,
    split_concatenations,
    simplify_views,
    fold_constants,
    merge_common_subexpressions,
    relax_rounding,
    place_state,
    isolate_interface,
    add_request_axis,
)


def run_passes(graph: Graph, settings: Settings) -> Graph:
    for rewrite in PASSES:
        settings.budget.check_time()
        before, graph = graph, rewrite(graph, settings)
        if settings.options.verify:
            verify(graph, rewrite.__name__, before)
        del before  # it may hold weights that have been folded since
    return graph
