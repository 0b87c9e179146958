"""A contract for import-linter: a module whose name starts with an underscore is its own package's alone."""

from importlinter import Contract, ContractCheck, output


def may_import(importer, imported):
    parts = imported.split(".")
    owners = [".".join(parts[:depth]) for depth in range(1, len(parts)) if parts[depth].startswith("_")]
    return all(f"{importer}.".startswith(f"{owner}.") for owner in owners)


class PrivateModules(Contract):
    def check(self, graph, verbose):
        breaches = [
            (importer, imported)
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if not may_import(importer, imported)
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for importer, imported in check.metadata["breaches"]:
            output.print_error(f"{importer} imports {imported}, which is private to another package")
