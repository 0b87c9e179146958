"""The parts of a VGF file that are not FlatBuffers. All are little-endian."""

import struct

MAGIC = b"VGF1"
OLD_MAGIC = struct.pack("<I", 0xF0E1D2C3)
# Magic, VK_HEADER_VERSION, format version, then offset and size for each of SECTIONS.
HEADER = struct.Struct("<4sH2x3B5x8Q48x")
SECTIONS = ("module", "sequence", "resource", "constant")
ALIGNMENT = 8

CONSTANTS_TAG = b"CONST00\0"
CONSTANTS_HEADER = struct.Struct("<8sQ")  # tag, count
CONSTANT_RECORD = struct.Struct("<IiQQ")  # resource, sparsity dimension, size, offset after the last record

ABSENT = 0xFFFFFFFF
NOT_SPARSE = -1
OLD_DYNAMIC_SIZE = -(1 << 63)  # what converters 0.7 to 0.9 write for a dynamic dimension, in place of -1
