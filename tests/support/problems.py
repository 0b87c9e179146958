"""The problems of `doctor --check` by name, and what a device needs for each kernel family."""

from vgfserve.selftest import all_problems

PROBLEMS = {problem.name: problem for problem in all_problems()}
NEEDS = {  # of the target
    "dot-product": "packed_dot_product",
    "cooperative-matrix": "matrix_shapes",
    "few-rows": "matrix_shapes",
    "subgroup-attention": "matrix_shapes",
    "workgroup-attention": "workgroup_shapes",
}
