// Running blocks and threads in a random legal order.
#include <algorithm>
#include <cstring>
#include <ctime>
#include <deque>
#include <numeric>

#include "block.h"

namespace {

void unflatten(u64 number, const Dimensions &sizes, u32 *position) {
    for (int axis = 0; axis < 3; axis++) {
        position[axis] = number % sizes[axis];
        number /= sizes[axis];
    }
}

// Only threads that have started and not ended hold a stack, often one at a time.
class Stacks {
    std::deque<Stack> all;
    std::vector<Stack *> spare;

public:
    void start(Thread &thread) {
        const PtxKernel &kernel = thread.block->grid.kernel;
        if (spare.empty()) {
            all.push_back(
                {std::vector<Register>(kernel.stack_registers),
                 std::vector<u8>(LOCAL_ALIGNMENT + kernel.stack_local_nbytes)});
            spare.push_back(&all.back());
        }
        thread.stack = spare.back();
        spare.pop_back();
        thread.local = thread.stack->local.data();
        thread.local_end = LOCAL_ALIGNMENT;
        ptx_enter(&thread, thread.stack->registers.data(), kernel.frame_registers,
                  kernel.frame_local_nbytes);
    }

    void end(Thread &thread) {
        spare.push_back(thread.stack);
        thread.stack = nullptr;
    }
};

void lay_out(Block &block) {
    const Grid &grid = block.grid;
    block.threads.resize(grid.threads[0] * grid.threads[1] * grid.threads[2]);
    block.warps.resize((block.threads.size() + WARP_SIZE - 1) / WARP_SIZE);
    for (u32 number = 0; number < block.threads.size(); number++) {
        Thread &thread = block.threads[number];
        unflatten(number, grid.threads, thread.tid);
        std::copy_n(grid.threads.begin(), 3, thread.ntid);
        std::copy_n(grid.blocks.begin(), 3, thread.nctaid);
        thread.laneid = number % WARP_SIZE;
        thread.warpid = number / WARP_SIZE;
        thread.dynamic_smem_size = grid.dynamic_shared_nbytes;
        thread.parameters = grid.parameters;
        thread.variables = grid.variables;
        thread.block = &block;
    }
    block.shared.push_back(
        {DYNAMIC_SHARED, std::vector<u8>(grid.dynamic_shared_nbytes)});
    for (u32 i = 0; i < grid.kernel.shared_count; i++) {
        const PtxRange &array = grid.kernel.shared[i];
        block.shared.push_back({array.start, std::vector<u8>(array.nbytes)});
    }
}

void run_block(Block &block, u64 number, Stacks &stacks) {
    u32 position[3];
    unflatten(number, block.grid.blocks, position);
    for (SharedArray &array : block.shared)
        std::fill(array.data.begin(), array.data.end(), POISON);
    for (Thread &thread : block.threads) {
        std::copy_n(position, 3, thread.ctaid);
        block.warps[thread.warpid].alive |= 1u << thread.laneid;
        block.runnable.push_back(&thread);
    }
    block.alive = block.threads.size();
    while (block.alive) {
        if (block.runnable.empty()) resolve_standstill(block);
        Thread &thread = *block.random.take(block.runnable);
        if (!thread.stack) stacks.start(thread);
        Register *frame = thread.stack->registers.data();
        thread.joined = false;
        if (block.grid.kernel.function(&thread, frame) != SUSPENDED) {
            stacks.end(thread);
            leave_collectives(thread);
        } else if (!thread.joined) {
            block.runnable.push_back(&thread);
        }
    }
}

}  // namespace

void run_grid(const Grid &grid, Random &random) {
    Block block{grid, random};
    Stacks stacks;
    lay_out(block);
    // A stride with no factor in common with the count visits each block once.
    u64 count = u64(grid.blocks[0]) * grid.blocks[1] * grid.blocks[2];
    u64 number = random.below(count), stride;
    do {
        stride = 1 + random.below(count);
    } while (std::gcd(stride, count) != 1);
    for (u64 i = 0; i < count; i++, number = (number + stride) % count)
        run_block(block, number, stacks);
}

void fault(const Thread &thread, CUresult code, u32 line, const std::string &what) {
    fail(code,
         "kernel %s, block (%u, %u, %u), thread (%u, %u, %u), "
         "PTX line %u: %s",
         thread.block->grid.kernel.name, thread.ctaid[0], thread.ctaid[1],
         thread.ctaid[2], thread.tid[0], thread.tid[1], thread.tid[2], line,
         what.c_str());
}

void ptx_enter(PtxThread *caller, Register *frame, u32 registers, u32 local_nbytes) {
    Thread &thread = *static_cast<Thread *>(caller);
    Stack &stack = *thread.stack;
    u64 base = (thread.local_end + LOCAL_ALIGNMENT - 1) & -u64(LOCAL_ALIGNMENT);
    if (size_t(frame - stack.registers.data()) + registers > stack.registers.size() ||
        base + local_nbytes > stack.local.size())
        fault(thread, CUDA_ERROR_ILLEGAL_ADDRESS, 0, "the call stack overflowed");
    frame[RESUME_AT].u32 = 0;
    frame[LOCAL_BASE].u64 = base;
    thread.local_end = base + local_nbytes;
    if (local_nbytes) std::memset(thread.local + base, POISON, local_nbytes);
}

void ptx_trap() { throw Failure{CUDA_ERROR_LAUNCH_FAILED}; }

u64 ptx_time_ns() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return u64(time.tv_sec) * 1000000000 + time.tv_nsec;
}
