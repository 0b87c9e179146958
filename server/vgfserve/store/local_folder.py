"""`--models DIR`."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from stat import S_ISREG

from vgfserve.store.watched_folder import CHANGED, CHUNK_BYTES, MAX_DEPTH, FoundFile, Survey, is_watched


class LocalFolder:
    """A `Source`."""

    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._files: list[FoundFile] = []

    async def survey(self) -> Survey:
        return await asyncio.to_thread(self._survey)

    async def read(self, file: FoundFile) -> AsyncGenerator[bytes, None]:
        with await asyncio.to_thread((self._root / file.path).open, "rb") as stream:
            before, remaining = os.fstat(stream.fileno()), file.size
            while data := await asyncio.to_thread(stream.read, min(remaining, CHUNK_BYTES)):
                remaining -= len(data)
                yield data
            after = os.fstat(stream.fileno())
        if remaining or (after.st_size, after.st_mtime_ns) != (file.size, before.st_mtime_ns):
            raise OSError(CHANGED)

    def _survey(self) -> Survey:
        before = self._root.stat()
        self._files = list(self._files_in(self.location, ""))
        # Another folder may have been mounted meanwhile.
        return Survey(self._files, tuple((each.st_dev, each.st_ino) for each in (before, self._root.stat())))

    def _files_in(self, folder: str, prefix: str) -> Iterator[FoundFile]:
        """It uses scandir, since making Paths would take most of a large folder's scan."""
        with os.scandir(folder) as listing:
            entries = sorted(
                (each for each in listing if not each.name.startswith(".")), key=lambda e: e.name
            )
        for entry in entries:
            path = prefix + entry.name
            if is_watched(path) and (file := _examine(entry, path)):
                yield file
            try:
                if path.count("/") + 1 < MAX_DEPTH and entry.is_dir():
                    yield from self._files_in(entry.path, f"{path}/")
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass  # it went away, or is not ours to read, like lost+found
            except OSError:  # a fault of the disk or the network must not unload what was there
                yield from (file for file in self._files if file.path.startswith(f"{path}/"))


def _examine(entry: os.DirEntry[str], path: str) -> FoundFile | None:
    """A file that cannot be reached, such as a link to nothing, is listed too, to be reported as broken."""
    try:
        status = entry.stat()
    except OSError as error:
        is_gone = isinstance(error, FileNotFoundError) and not os.path.lexists(entry.path)
        return None if is_gone else FoundFile(path, 0, 0, "")
    if not S_ISREG(status.st_mode):
        return None
    return FoundFile(path, status.st_size, status.st_ctime_ns, str(status.st_ino))
