"""How clients refer to models."""

import re
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError

DIGEST_PREFIX = "sha256:"
VERSION = re.compile(r"[1-9][0-9]{0,17}")
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MAX_NAME_LENGTH = 255


class Reference(NamedTuple):
    """A digest, or a name with a version. Version 0 stands for the bare name."""

    name: str = ""
    version: int = 0
    digest: str = ""

    @property
    def is_bare(self) -> bool:
        return bool(self.name) and not self.version

    def __str__(self) -> str:
        if not self.name:
            return self.digest
        return f"{self.name}:{self.version}" if self.version else self.name


def parse_reference(text: str) -> Reference:
    if text.lower().startswith(DIGEST_PREFIX):
        return Reference(digest=check_digest(text))
    name, colon, version = text.partition(":")
    check_name(name)
    if colon and not VERSION.fullmatch(version):
        raise InvalidRequestError(f"the version of {name!r} must be a number from 1 up, not {version[:40]!r}")
    return Reference(name, int(version or 0))


def check_digest(text: str) -> str:
    """The digest in lower case."""
    if not DIGEST.fullmatch(text.lower()):
        raise InvalidRequestError(f"a digest is 'sha256:' and 64 hexadecimal digits, not {text[:80]!r}")
    return text.lower()


def check_name(name: str) -> None:
    if not name or not name.isprintable() or ":" in name or f"{name.lower()}:" == DIGEST_PREFIX:
        raise InvalidRequestError(
            f"a model's name is printable text without ':', and not 'sha256'; got {name[:80]!r}"
        )
    if len(name) > _MAX_NAME_LENGTH:
        raise InvalidRequestError(
            f"the model name that begins {name[:40]!r} is too long: "
            f"it has {len(name)} characters, and the limit is {_MAX_NAME_LENGTH}"
        )


def digest_hex(digest: str) -> str:
    return digest.removeprefix(DIGEST_PREFIX)
