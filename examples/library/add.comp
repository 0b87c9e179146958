#version 450
layout(local_size_x = 4) in;
layout(binding = 0) readonly buffer A { int a[]; };
layout(binding = 1) readonly buffer B { int b[]; };
layout(binding = 2) writeonly buffer Sum { int sum[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    sum[i] = a[i] + b[i];
}
