"""Reads the certificates and tokens of `vgf-serve serve`, at its start and again while it runs."""

import re
import ssl
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from vgfserve.protocol.listener import Certificates, Credentials

from .errors import CommandError

_TOKEN = re.compile(r"[!-~]+")  # what a header can carry

_Tokens: TypeAlias = tuple[list[str] | None, Path | None]  # those of the options, and a file of more


class CredentialFiles:
    def __init__(
        self, tls: tuple[Path | None, Path | None, Path | None], run: _Tokens, manage: _Tokens
    ) -> None:
        """`tls` is the certificate, its key, and the authority of clients."""
        self._tls, self._run, self._manage = tls, run, manage
        self._pipes: dict[Path, str] = {}

    def read(self) -> Credentials:
        return Credentials(self._certificates(), self._tokens(*self._run), self._tokens(*self._manage))

    def _certificates(self) -> Certificates | None:
        certificate, key, client_ca = self._tls
        if not any(self._tls):
            return None
        if not (certificate and key):
            raise CommandError("TLS needs both --tls-cert and --tls-key")
        from vgfclient.shared import read_pem  # only here, since it loads all of gRPC

        authority = read_pem(client_ca, "CERTIFICATE") if client_ca else None
        return _checked(
            Certificates(read_pem(certificate, "CERTIFICATE"), read_pem(key, "PRIVATE KEY"), authority)
        )

    def _tokens(self, given: list[str] | None, file: Path | None) -> tuple[str, ...]:
        tokens = list(given or ())
        if file:
            # An empty file must not leave the server open.
            tokens += [
                line.strip() for line in self._text(file.expanduser()).splitlines() if line.strip()
            ] or [""]
        if not all(map(_TOKEN.fullmatch, tokens)):
            raise CommandError(
                "a token is printable ASCII without spaces, and a token file holds at least one"
            )
        return tuple(tokens)

    def _text(self, file: Path) -> str:
        """A pipe, such as a shell's `<(...)`, can be read only once."""
        if file in self._pipes:
            return self._pipes[file]
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if not file.is_file():
            self._pipes[file] = text
        return text


@lru_cache(1)
def _checked(certificates: Certificates) -> Certificates:
    """gRPC would report a bad file only as a failure to bind the port."""
    try:
        certificates.server_context()
    except ssl.SSLError as error:
        raise CommandError(
            f"the TLS files must be PEM, with an unencrypted key that matches the certificate: {error}"
        ) from None
    return certificates
