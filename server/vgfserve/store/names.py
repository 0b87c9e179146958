"""The versions of each name: a folder for the name, and in it a file for each version."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from vgfserve.errors import DamagedError, PreconditionError
from vgfserve.store.files import SmallFiles, sync_directory
from vgfserve.store.incoming import Incoming
from vgfserve.store.pins import Pin
from vgfserve.store.references import DIGEST, VERSION, digest_hex

_MAX_FILE_NAME = 255
_PIN, _REFUSED = "pin", "refused-"  # in a name's folder, where older servers read only numbers
_ALIAS_CHARACTERS = 15  # of up to 12 bytes each once encoded, which leaves room for the hash


class Record(NamedTuple):
    """One version of a name, or a model on its own, with an empty name and version 0."""

    name: str
    version: int
    digest: str  # empty if the version's file is damaged
    created: float

    def check(self) -> None:
        if not self.digest:
            raise DamagedError(
                f"the stored record of {self.name}:{self.version} is damaged; "
                "delete that version, and upload the model again"
            )


class Refusal(NamedTuple):
    """Why a file of a model folder was not allowed to follow the version that was serving."""

    serving: int
    reason: str


class Names:
    """Hold the store's lock to change anything."""

    def __init__(self, root: Path, incoming: Incoming) -> None:
        self._directory = root / "names"
        self._directory.mkdir(exist_ok=True)
        self._incoming = incoming
        self._files = SmallFiles()

    def find(self, name: str, version: int = 0) -> Record | None:
        """Version 0 stands for the newest."""
        numbers = [version] if version else reversed(self._numbers(name))
        return next(filter(None, (self._read(name, number) for number in numbers)), None)

    def versions(self, name: str) -> list[Record]:
        return [record for number in self._numbers(name) if (record := self._read(name, number))]

    def records(self) -> list[Record]:
        """Raises if any name cannot be read, since its models would pass for unnamed and be removed."""
        records, unreadable = self.survey()
        if unreadable:
            raise unreadable.popitem()[1]
        return records

    def survey(self) -> tuple[list[Record], dict[str, OSError]]:
        """The versions of every name that can be read, and why the other names cannot."""
        records, unreadable = [], {}
        for name in sorted({self._name_of(path) for path in self._directory.iterdir() if path.is_dir()}):
            try:
                records += self.versions(name)
            except OSError as error:
                unreadable[name] = error
        return records, unreadable

    def free_version(self, name: str, wanted: int = 0, *, replace: bool = False) -> int:
        """The version asked for, or with 0 the next. Only `replace` gives a number out twice."""
        numbers = self._numbers(name)
        if wanted in numbers and not replace:
            raise PreconditionError(
                f"version {wanted} of {name!r} is taken, and versions never change (--strict-versions)"
            )
        version = wanted or max(numbers, default=0) + 1
        if not VERSION.fullmatch(str(version)):
            raise PreconditionError(f"{name!r} cannot have version {version}")
        return version

    def add(self, name: str, version: int, digest: str, *, replace: bool = False) -> Record:
        path = self._make_folder(name) / str(version)
        self._incoming.write_whole(path, f"{digest}\n".encode(), exclusive=not replace)
        return Record(name, version, digest, path.stat().st_mtime)

    def delete(self, record: Record) -> None:
        # Emptied, not removed, so that its number stays taken.
        with (self._folder(record.name) / str(record.version)).open("wb") as file:
            os.fsync(file.fileno())

    def pin(self, name: str) -> Pin | None:
        data = self._read_note(name, _PIN)
        return None if data is None else Pin.decode(data)

    def firmly_pinned(self, name: str) -> int:
        """The version that is pinned for good, or 0."""
        pin = self.pin(name)
        return pin.version if pin and pin.is_firm else 0

    def set_pin(self, name: str, pin: Pin | None) -> None:
        self._write_note(name, _PIN, pin.encode() if pin else None)

    def prefer(self, name: str, version: int) -> None:
        """Makes the bare name mean this version until a new one comes, unless it is pinned for good."""
        pin, newest = self.pin(name), self.find(name)
        if newest and not (pin and pin.is_firm):
            self.set_pin(name, Pin(version, newest.version) if version < newest.version else None)

    def refusal(self, name: str, digest: str) -> Refusal | None:
        data = self._read_note(name, _REFUSED + digest_hex(digest)) or b""
        version, _, reason = data.decode(errors="replace").strip().partition(" ")
        return Refusal(int(version), reason) if VERSION.fullmatch(version) else None

    def set_refusal(self, name: str, digest: str, refusal: Refusal | None) -> None:
        data = f"{refusal.serving} {refusal.reason}\n".encode() if refusal else None
        self._write_note(name, _REFUSED + digest_hex(digest), data)

    def _read_note(self, name: str, file: str) -> bytes | None:
        try:
            return self._files.read(self._folder(name) / file)[0]
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write_note(self, name: str, file: str, data: bytes | None) -> None:
        if data == self._read_note(name, file):
            return
        if data is None:
            (self._folder(name) / file).unlink()
            sync_directory(self._folder(name))
        else:
            self._incoming.write_whole(self._make_folder(name) / file, data)

    def _make_folder(self, name: str) -> Path:
        folder = self._folder(name)
        folder.mkdir(exist_ok=True)
        sync_directory(self._directory)
        if unquote(folder.name) != name:
            self._incoming.write_whole(folder / "name", name.encode())
        return folder

    def _folder(self, name: str) -> Path:
        """A name that is too long for a folder gets an alias, whose colon keeps it apart from all names."""
        if len(encoded := _encode(name)) > _MAX_FILE_NAME:
            encoded = _encode(f"{name[:_ALIAS_CHARACTERS]}:{hashlib.sha256(name.encode()).hexdigest()}")
        return self._directory / encoded

    def _name_of(self, folder: Path) -> str:
        name = unquote(os.fsencode(folder.name))
        if ":" in name:
            with suppress(OSError, ValueError):
                whole = self._files.read(folder / "name")[0].decode()
                if self._folder(whole) == folder:
                    return whole
        return name

    def _numbers(self, name: str) -> list[int]:
        """Those of deleted versions too."""
        try:
            entries = os.listdir(self._folder(name))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(map(int, filter(VERSION.fullmatch, entries)))

    def _read(self, name: str, version: int) -> Record | None:
        try:
            data, created = self._files.read(self._folder(name) / str(version))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except IsADirectoryError:
            return Record(name, version, "", 0.0)
        text = data.decode(errors="replace").strip()
        return Record(name, version, text if DIGEST.fullmatch(text) else "", created) if text else None


def _encode(name: str) -> str:
    """One path component, whatever the name holds."""
    return re.sub(r"^\.", "%2E", quote(name, safe=""))
