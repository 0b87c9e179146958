from tests.support.devices import any_context, context, cpu_context, graph_context  # noqa: F401
