import pytest

from tests.support.models import EMPTY_GLSL
from vgfserve.spirv.glslang import MissingCompilerError, can_compile, compile_shader
from vgfserve.spirv.module import SpirvError
from vgfserve.spirv.reflection import reflect
from vgfserve.vgf import Language

pytestmark = pytest.mark.skipif(not can_compile(Language.GLSL), reason="glslang is not installed")

GLSL = """#version 450
// Comments may say #include, as in item #1.
#define JOIN(a, b) \\
    a##b
/* So may
   #include these. */
  #  if WIDTH > 1
layout(local_size_x = JOIN(WID, TH)) in;
  #  endif
void main() {}
"""
HLSL = "RWStructuredBuffer<float> y : register(u3);\n[numthreads(2, 3, 4)] void run() { y[0] = 1; }"


def test_glsl_with_defines_and_another_entry_point(spirv_val):
    code = compile_shader(GLSL, Language.GLSL, "step", defines={"WIDTH": "7"})
    spirv_val(code, "vulkan1.2")
    assert reflect(code, "step").local_size == (7, 1, 1)


def test_hlsl():
    interface = reflect(compile_shader(HLSL, Language.HLSL, "run"), "run")
    assert (interface.local_size, interface.bindings[0].binding) == ((2, 3, 4), 3)
    with pytest.raises(SpirvError, match="Entry point not found"):
        compile_shader(HLSL, Language.HLSL, "main")


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_line_ends_and_a_byte_order_mark_change_nothing(line_end):
    saved = GLSL.replace("\n", line_end).encode("utf-8-sig")
    defines = {"WIDTH": "2"}
    assert compile_shader(saved, Language.GLSL, defines=defines) == compile_shader(
        GLSL, Language.GLSL, defines=defines
    )


def test_utf_16_is_named():
    with pytest.raises(SpirvError, match="UTF-16"):
        compile_shader(GLSL.encode("utf-16"), Language.GLSL)


def test_an_error_gives_its_line():
    with pytest.raises(SpirvError, match=r"stdin:11: 'oops'"):
        compile_shader(GLSL + "int x = oops;", Language.GLSL, defines={"WIDTH": "2"})


@pytest.mark.parametrize("language", [Language.GLSL, Language.HLSL])
@pytest.mark.parametrize(
    "directive",
    [
        '#include "PATH"',
        " # /* */ include <PATH>",
        '#inc\\\nlude "PATH"',
        '#\\\ninclude "PATH"',
        '#define HASH #\nHASH include "PATH"',
        '#define D(line) \\\n#line "PATH"\nD(include)',
    ],
)
def test_no_file_is_included(language, directive, tmp_path):
    (tmp_path / "header").write_text("private words")
    start = "#version 450\n#extension GL_GOOGLE_include_directive : enable\n" * (language is Language.GLSL)
    with pytest.raises(SpirvError, match="self-contained"):
        compile_shader(start + directive.replace("PATH", str(tmp_path / "header")), language)


def test_the_time_limit():
    doubling = "".join(f"#define M{level + 1} M{level} M{level}\n" for level in range(50))
    with pytest.raises(SpirvError, match=r"within 0\.2 s"):
        compile_shader(f"#version 450\n#define M0\n{doubling}M50", Language.GLSL, timeout=0.2)


def test_an_entry_point_cannot_be_an_option():
    with pytest.raises(SpirvError, match="cannot be the name"):
        compile_shader(EMPTY_GLSL, Language.GLSL, "--version")


def test_a_missing_or_old_compiler_says_what_to_install(monkeypatch, tmp_path):
    with pytest.raises(MissingCompilerError, match=r"too old for GL_EXT_future.*newer glslang"):
        compile_shader("#version 450\n#extension GL_EXT_future : require\n", Language.GLSL)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (can_compile(Language.HLSL), can_compile(Language.SPIRV)) == (False, True)
    with pytest.raises(MissingCompilerError, match="apt install glslang-tools"):
        compile_shader(EMPTY_GLSL, Language.GLSL)


def test_a_comment_of_several_lines_does_not_end_a_directive():
    source = "#version 450\n#define WIDTH 1 /* one,\nand two */ + 2\nlayout(local_size_x = WIDTH) in;\n"
    assert reflect(compile_shader(source + "void main() {}", Language.GLSL), "main").local_size == (3, 1, 1)
    with pytest.raises(SpirvError, match="stdin:5: 'oops'"):
        compile_shader(source + "int x = oops;", Language.GLSL)
