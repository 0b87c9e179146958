"""The importer for graphs of TOSA.001000.1 and Arm.MotionEngine.100 instructions in SPIR-V."""
