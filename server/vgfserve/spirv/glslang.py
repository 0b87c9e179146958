"""Compiles GLSL and HLSL compute shaders with glslang, in a child process."""

import codecs
import re
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vgfserve.spirv.module import SpirvError
from vgfserve.vgf import Language

_MEMORY_LIMIT = 2 << 30
_MESSAGE_LIMIT = 2000
_COMMENT_OR_LINE_END = re.compile(rb"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|(?<!\\)\n", re.DOTALL)
_DIRECTIVES = rb"define|undef|if|ifdef|ifndef|elif|else|endif|error|pragma|extension|version|line"
_HASH = re.compile(rb"(?<!\\\n)^[ \t]*#[ \t]*(?:" + _DIRECTIVES + rb")\b|##|(#[ \t]*\w*)", re.MULTILINE)
_MEMBER_OFFSET = re.compile(rb"\bvk::offset\b")
_PUSHED = rb"(\[\[\s*vk::push_constant\s*\]\])"
_PUSHED_BUFFER = re.compile(_PUSHED + rb"(\s*)ConstantBuffer\s*<\s*(\w+)\s*>")
_PUSHED_VARIABLE = re.compile(
    _PUSHED + rb"(\s*(?:struct\b[^{};\[]*\{[^{}]*\}\s*|(?:const\s+)?\w+\s+)\w+\s*;)"
)
_NARROW_TYPES = {b"float16_t": b"half", b"int16_t": b"min16int", b"uint16_t": b"min16uint"}
_NARROW_TYPE = re.compile(rb"\b(" + b"|".join(_NARROW_TYPES) + rb")(?=[1-4]?\b)")
_IMAGE_FORMAT = re.compile(rb'\bvk::image_format\s*\(\s*"(\w+)"\s*\)')


class MissingCompilerError(SpirvError):
    """glslang is not installed, or is too old for the shader."""


def can_compile(language: Language) -> bool:
    return language is Language.SPIRV or _find_glslang() is not None


def compile_shader(
    source: bytes | memoryview | str,
    language: Language,
    entry_point: str = "main",
    *,
    defines: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> bytes:
    """SPIR-V for Vulkan 1.2, with an entry point named `entry_point`."""
    text = _prepare(source.encode() if isinstance(source, str) else bytes(source))
    if not re.fullmatch(r"[A-Za-z_]\w{0,1023}", entry_point, re.ASCII):
        raise SpirvError(f"{entry_point[:80]!r} cannot be the name of a shader's entry point")
    program = _find_glslang()
    if program is None:
        raise MissingCompilerError(
            f"{language.name} shaders need glslang, which is not installed. "
            "Install it (Debian, Ubuntu: apt install glslang-tools), or supply the shader as SPIR-V"
        )
    command = [program, "--stdin", "-S", "comp", "-V", "--target-env", "vulkan1.2", "-e", entry_point]
    if language is Language.HLSL:
        text = _from_dxc(text)
        command += ["-D", "--hlsl-enable-16bit-types"]  # as in Arm's library; otherwise half has 32 bits
    else:
        command += ["--source-entrypoint", "main"]
    command += [f"-D{name}={value}" for name, value in (defines or {}).items()]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        status, log = _run([*command, "-o", str(output)], text, timeout)
        # For HLSL, a missing entry point is only a warning, and the shader then does nothing.
        if status or "Entry point not found" in log or not output.exists():
            raise _failure(language, status, log)
        return output.read_bytes()


def _find_glslang() -> str | None:
    return shutil.which("glslang") or shutil.which("glslangValidator")


def _prepare(source: bytes) -> bytes:
    """Blank the comments, and refuse a source that could read a file.

    glslang cannot turn #include off, and macros can spell it. So a '#' may only paste tokens or start a known
    directive. Line numbers stay as they were.
    """
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SpirvError("the shader is saved as UTF-16; save it as UTF-8")
    source = b"\n".join(source.removeprefix(codecs.BOM_UTF8).splitlines()) + b"\n"
    source = _blank_comments(source)
    for found in _HASH.finditer(source):
        if found[1]:
            line = source.count(b"\n", 0, found.start()) + 1
            raise SpirvError(
                f"line {line} of the shader: {found[1][:40].decode()!r} is not allowed. "
                "A shader must be one self-contained file, without #include"
            )
    return source


def _blank_comments(source: bytes) -> bytes:
    """A comment's line ends move to the end of its line, where they cannot cut a directive short."""
    owed = 0

    def blank(found: re.Match[bytes]) -> bytes:
        nonlocal owed
        owed += found[0].count(b"\n")
        if found[0] != b"\n":
            return b" "
        ends, owed = b"\n" * owed, 0
        return ends

    return _COMMENT_OR_LINE_END.sub(blank, source)


def _from_dxc(source: bytes) -> bytes:
    """HLSL is written for Microsoft's compiler. Respell what glslang lacks, or would silently misread."""
    if _MEMBER_OFFSET.search(source):
        raise SpirvError("glslang ignores [[vk::offset]]; pad the struct, or use packoffset in a cbuffer")
    source = _PUSHED_BUFFER.sub(rb"\1\2 \3 ", source)  # only a cbuffer gets the same offsets
    source = _PUSHED_VARIABLE.sub(rb"\1 cbuffer VgfPushConstants {\2};", source)
    source = _NARROW_TYPE.sub(lambda found: _NARROW_TYPES[found[1]], source)
    return _IMAGE_FORMAT.sub(rb"spv::format_\1", source)


def _run(command: list[str], text: bytes, timeout: float) -> tuple[int, str]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
    ):
        with suppress(ProcessLookupError, PermissionError):  # it has ended, or has a lower limit already
            resource.prlimit(process.pid, resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
        try:
            process.communicate(text, timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise SpirvError(f"the shader did not compile within {timeout:g} s") from None
        log.seek(0)
        return process.returncode, log.read(_MESSAGE_LIMIT).decode(errors="replace")


def _failure(language: Language, status: int, log: str) -> SpirvError:
    if extension := re.search(r"ERROR: .*extension not supported: (\w+)", log):
        return MissingCompilerError(
            f"the installed glslang is too old for {extension[1]}, or that extension does not exist. Put a "
            "newer glslang on the PATH (conda-forge's has GL_ARM_tensors), or supply the shader as SPIR-V"
        )
    if status < 0:
        return SpirvError(f"glslang crashed or ran out of memory on this {language.name} shader")
    return SpirvError(f"the {language.name} shader does not compile:\n{log.removeprefix('stdin').strip()}")
