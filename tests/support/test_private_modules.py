import pytest
from grimp import ImportGraph

from tests.support.private_modules import PrivateModules, may_import


@pytest.mark.parametrize(
    ("importer", "imported", "allowed"),
    [
        ("app.cli", "app.runtime.hosting", True),
        ("app.runtime", "app.runtime._errors", True),
        ("app.runtime._build.plan", "app.runtime._context.places", True),
        ("app.cli", "app.runtime._errors", False),
        ("app.cli", "app.runtime._build.plan", False),
        ("app", "app.runtime._errors", False),
        ("app.runtime_tools", "app.runtime._errors", False),
        ("app.runtime.hosting", "app.runtime._build._inner", False),
        ("app.runtime._build.plan", "app.runtime._build._inner", True),
        ("app.frontend", "client._wire", False),
    ],
)
def test_who_may_import_a_private_module(importer, imported, allowed):
    assert may_import(importer, imported) is allowed


def test_the_contract_names_each_breach():
    graph, contract = ImportGraph(), PrivateModules("private", {}, {})
    graph.add_import(importer="app.runtime", imported="app.runtime._errors")
    assert contract.check(graph, verbose=False).kept
    graph.add_import(importer="app.cli", imported="app.runtime._errors")
    check = contract.check(graph, verbose=False)
    assert (check.kept, check.metadata["breaches"]) == (False, [("app.cli", "app.runtime._errors")])
