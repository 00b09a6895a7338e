// The peers' saxpy, tiled matmul and Mandelbrot, built by two contenders.
//
// PoCL as a peer of `cpu` gets every advantage: the side of the matrices is a constant,
// the result overlaps no input, and it may fuse multiplications with additions.
// With LIKE_OURS it has none of these, just as our kernels on `opencl` have none.
#ifdef LIKE_OURS
#pragma OPENCL FP_CONTRACT OFF
#define RESTRICT
#define SIDE side
typedef int pixel_t;
#else
#define RESTRICT restrict
typedef size_t pixel_t;
#endif

kernel void scaled_sum(
    global float *out, global const float *x, global const float *y, float a, int n)
{
    const int i = get_global_id(0);
    if (i < n)
        out[i] = a * x[i] + y[i];
}

kernel void tiled_product(
    global float *RESTRICT c, global const float *a, global const float *b, int side)
{
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tx = get_local_id(0), ty = get_local_id(1);
    const int column = get_global_id(0), row = get_global_id(1);
    float total = 0.0f;
    for (int start = 0; start < SIDE; start += TILE) {
        a_tile[ty][tx] = a[SIDE * row + start + tx];
        b_tile[ty][tx] = b[SIDE * (start + ty) + column];
        barrier(CLK_LOCAL_MEM_FENCE);
#ifdef UNROLLED
#pragma unroll
#endif
        for (int k = 0; k < TILE; ++k)
            total += a_tile[ty][k] * b_tile[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[SIDE * row + column] = total;
}

kernel void escape_steps(
    global int *RESTRICT steps, global const float *real, global const float *imag)
{
    const pixel_t pixel = get_global_id(0);
    const float cx = real[pixel], cy = imag[pixel];
    float x = 0.0f, y = 0.0f;
    int step = 0;
    while (step < STEPS && x * x + y * y <= 4.0f) {
        const float next_x = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next_x;
        ++step;
    }
    steps[pixel] = step;
}
