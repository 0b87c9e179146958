"""The files of a load, which come as base64 strings in its JSON.

Parsing and decoding a whole model in one call would hold up the event loop for seconds.
"""

import asyncio
import binascii
import json
import re

from vgfserve.errors import InvalidRequestError

from .documents import MAX_REST_BYTES

_FILE = re.compile(rb'"file:(?:[^"\\]|\\.){0,1024}+"[ \t\r\n]*:[ \t\r\n]*"')
_PIECE_BYTES = 256 << 10
_ESCAPE_BYTES = len(r"\u002B")


async def cut_files(text: bytearray) -> tuple[bytearray, list[bytes]]:
    """The document with each file's index in its place, and the files. It empties `text`."""
    rest, files = bytearray(), list[bytes]()
    while found := _FILE.search(text, 0, MAX_REST_BYTES - len(rest)):
        rest += text[: found.end() - 1] + b"%d" % len(files)
        del text[: found.end()]
        try:
            files.append(await _decode(text))
        except ValueError:
            raise InvalidRequestError("each 'file:' parameter must be a string of base64") from None
    if len(rest) + len(text) > MAX_REST_BYTES:
        raise InvalidRequestError(
            f"the body must be JSON with no more than {MAX_REST_BYTES} bytes beside its files"
        )
    return rest + text, files


async def _decode(text: bytearray) -> bytes:
    """Takes a string's characters, and its closing quote, off the front."""
    pieces, digits, has_ended = [], "", False
    while not has_ended:
        end = text.find(b'"', 0, _PIECE_BYTES)
        if not (has_ended := end >= 0):
            if len(text) <= _PIECE_BYTES:
                raise ValueError
            escape = text.rfind(b"\\", _PIECE_BYTES - _ESCAPE_BYTES, _PIECE_BYTES)
            end = _PIECE_BYTES if escape < 0 else escape
        digits += json.loads(b'"%s"' % text[:end]).replace("\n", "").replace("\r", "")
        del text[: end + has_ended]
        whole = len(digits) if has_ended else len(digits) // 4 * 4
        pieces.append(binascii.a2b_base64(digits[:whole], strict_mode=True))
        digits = digits[whole:]
        await asyncio.sleep(0)
    return b"".join(pieces)
