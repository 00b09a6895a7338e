// The kernels of ours.py, line for line. UNROLL is empty or a pragma.

kernel void stencil(
    global float *restrict out, global const float *restrict u, int height, int width)
{
    const int x = get_global_id(0), y = get_global_id(1), i = y * width + x;
    if (0 < x && x < width - 1 && 0 < y && y < height - 1)
        out[i] = 0.2f * (u[i] + u[i - width] + u[i + width] + u[i - 1] + u[i + 1]);
}

kernel void transpose(
    global float *restrict out, global const float *restrict a, int height, int width)
{
    local float tile[TRANSPOSE_TILE][TRANSPOSE_TILE + 1];
    const int tx = get_local_id(0), ty = get_local_id(1);
    int x = get_group_id(0) * TRANSPOSE_TILE + tx;
    int y = get_group_id(1) * TRANSPOSE_TILE + ty;
    UNROLL for (int j = 0; j < TRANSPOSE_TILE; j += TRANSPOSE_ROWS)
        if (x < width && y + j < height)
            tile[ty + j][tx] = a[(y + j) * width + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    x = get_group_id(1) * TRANSPOSE_TILE + tx;
    y = get_group_id(0) * TRANSPOSE_TILE + ty;
    UNROLL for (int j = 0; j < TRANSPOSE_TILE; j += TRANSPOSE_ROWS)
        if (x < height && y + j < width)
            out[(y + j) * height + x] = tile[tx][ty + j];
}

kernel void reduce(global float *restrict sums, global const float *restrict x, int n)
{
    local float partial[BLOCK];
    const int t = get_local_id(0), i = get_group_id(0) * 2 * BLOCK + t;
    float total = i < n ? x[i] : 0.0f;
    if (i + BLOCK < n)
        total += x[i + BLOCK];
    partial[t] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int stride = BLOCK / 2; stride > 0; stride >>= 1) {
        if (t < stride)
            partial[t] += partial[t + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0)
        sums[get_group_id(0)] = partial[0];
}

// The totals are scanned in place, so out may be x.
kernel void scan_groups(
    global int *out, global int *restrict totals, global const int *x, int n)
{
    local int running[BLOCK];
    const int t = get_local_id(0), i = get_global_id(0);
    running[t] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int offset = 1; offset < BLOCK; offset *= 2) {
        const int earlier = t >= offset ? running[t - offset] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        running[t] += earlier;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i < n)
        out[i] = running[t];
    if (t == BLOCK - 1)
        totals[get_group_id(0)] = running[t];
}

kernel void add_offsets(
    global int *restrict out, global const int *restrict totals, int n)
{
    const int group = get_group_id(0), i = get_global_id(0);
    if (group > 0 && i < n)
        out[i] += totals[group - 1];
}

kernel void clear(global int *bins)
{
    bins[get_global_id(0)] = 0;
}

kernel void histogram(
    global int *restrict bins, global const uchar *restrict data, int n)
{
    local int counts[BINS];
    const int t = get_local_id(0);
    for (int b = t; b < BINS; b += BLOCK)
        counts[b] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_num_groups(0) * BLOCK)
        atomic_add(&counts[data[i]], 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int b = t; b < BINS; b += BLOCK)
        atomic_add(&bins[b], counts[b]);
}

kernel void spmv(
    global float *restrict out, global const int *restrict starts,
    global const int *restrict columns, global const float *restrict values,
    global const float *restrict x, int rows)
{
    const int row = get_global_id(0);
    if (row < rows) {
        float total = 0.0f;
        for (int j = starts[row], end = starts[row + 1]; j < end; ++j)
            total += values[j] * x[columns[j]];
        out[row] = total;
    }
}

kernel void nbody(global float *restrict out, global const float *restrict bodies, int n)
{
    local float tile[BLOCK][4];
    const int t = get_local_id(0), i = get_global_id(0);
    const float x = bodies[4 * i], y = bodies[4 * i + 1], z = bodies[4 * i + 2];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int start = 0; start < n; start += BLOCK) {
        UNROLL for (int c = 0; c < 4; ++c)
            tile[t][c] = bodies[4 * (start + t) + c];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int j = 0; j < BLOCK; ++j) {
            const float dx = tile[j][0] - x, dy = tile[j][1] - y, dz = tile[j][2] - z;
            const float inverse = rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING);
            const float pull = tile[j][3] * inverse * inverse * inverse;
            ax += dx * pull;
            ay += dy * pull;
            az += dz * pull;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[3 * i] = ax;
    out[3 * i + 1] = ay;
    out[3 * i + 2] = az;
}

kernel void attention(
    global float *restrict out, global const float *restrict q,
    global const float *restrict k, global const float *restrict v, int length)
{
    local float keys[KEY_TILE][HEAD_SIZE], values[KEY_TILE][HEAD_SIZE];
    float query[HEAD_SIZE], mixed[HEAD_SIZE];
    const int t = get_local_id(0), first = get_group_id(1) * length;
    const int row = first + get_global_id(0);
    UNROLL for (int d = 0; d < HEAD_SIZE; ++d) {
        query[d] = q[row * HEAD_SIZE + d] * rsqrt((float)HEAD_SIZE);
        mixed[d] = 0.0f;
    }
    float top = -INFINITY, total = 0.0f;
    for (int start = first; start < first + length; start += KEY_TILE) {
        for (int e = t; e < KEY_TILE * HEAD_SIZE; e += QUERY_TILE) {
            const int j = e / HEAD_SIZE, d = e % HEAD_SIZE;
            keys[j][d] = k[(start + j) * HEAD_SIZE + d];
            values[j][d] = v[(start + j) * HEAD_SIZE + d];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < KEY_TILE; ++j) {
            float score = 0.0f;
            UNROLL for (int d = 0; d < HEAD_SIZE; ++d)
                score += query[d] * keys[j][d];
            const float new_top = fmax(top, score);
            const float fade = exp(top - new_top), share = exp(score - new_top);
            top = new_top;
            total = total * fade + share;
            UNROLL for (int d = 0; d < HEAD_SIZE; ++d)
                mixed[d] = mixed[d] * fade + share * values[j][d];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int d = 0; d < HEAD_SIZE; ++d)
        out[row * HEAD_SIZE + d] = mixed[d] / total;
}
