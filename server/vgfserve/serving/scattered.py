"""Bytes that came in several messages. They are copied from there to the device, without being joined."""

_SMALL_PIECE_BYTES = 1 << 16


class Scattered:
    def __init__(self) -> None:
        self.pieces: list[memoryview | bytearray] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, piece: memoryview) -> None:
        self._size += len(piece)
        if len(piece) >= _SMALL_PIECE_BYTES:
            self.pieces.append(piece)
        elif self.pieces and isinstance(self.pieces[-1], bytearray):
            self.pieces[-1] += piece  # or a flood of tiny pieces would take far more memory than is counted
        else:
            self.pieces.append(bytearray(piece))

    def __getitem__(self, span: slice) -> "Scattered":
        start, stop, _ = span.indices(self._size)
        part = Scattered()
        part._size = stop - start
        for piece in self.pieces:
            if start < len(piece) and stop > 0:
                part.pieces.append(memoryview(piece)[max(start, 0) : stop])
            start, stop = start - len(piece), stop - len(piece)
        return part
