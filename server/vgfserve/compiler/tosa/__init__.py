"""The importer for graphs of TOSA.001000.1 instructions in SPIR-V."""
