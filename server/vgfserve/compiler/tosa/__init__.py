"""TOSA.001000.1: its instructions, how they are read from SPIR-V, and the rules that they obey."""
