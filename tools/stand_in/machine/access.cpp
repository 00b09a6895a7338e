// Checking a thread's every access to memory.
#include <mutex>

#include "block.h"

namespace {

// Kernels on different streams may run at once.
std::mutex atomics_mutex;

[[noreturn]] void bad_access(const Thread &thread, CUresult code, int space,
                             u64 address, u32 nbytes, u32 line, const char *why) {
    const char *spaces[] = {"generic", "global", "shared", "local", "parameter"};
    fault(thread, code, line,
          format("a %s access of %u bytes at %#llx: %s", spaces[space], nbytes, address,
                 why));
}

__attribute__((noinline)) Region &first_touch(Thread &thread, u64 address, u32 nbytes,
                                              u32 line) {
    Block &block = *thread.block;
    try {
        return *block.regions.emplace_back(block.grid.find(address, nbytes));
    } catch (const Failure &failure) {
        bad_access(thread, CUDA_ERROR_ILLEGAL_ADDRESS, GLOBAL, address, nbytes, line,
                   failure.message.c_str());
    }
}

u8 *global_data(Thread &thread, u64 address, u32 nbytes, u32 line) {
    for (const auto &region : thread.block->regions)
        if (region->holds(address, nbytes) && !region->freed)
            return region->data + (address - region->address);
    Region &region = first_touch(thread, address, nbytes, line);
    return region.data + (address - region.address);
}

// Null if the bytes are out of range.
u8 *private_data(Thread &thread, int space, u32 address, u32 nbytes) {
    u64 end = u64(address) + nbytes;
    if (space == LOCAL && address >= LOCAL_ALIGNMENT && end <= thread.local_end)
        return thread.local + address;
    if (space == PARAM && end <= thread.block->grid.kernel.parameter_nbytes)
        return const_cast<u8 *>(thread.parameters) + address;
    if (space == SHARED)
        for (SharedArray &array : thread.block->shared)
            if (address >= array.address && end <= array.address + array.data.size())
                return array.data.data() + (address - array.address);
    return nullptr;
}

}  // namespace

int ptx_space_of(u64 address) {
    for (int space : {SHARED, LOCAL, PARAM})
        if (address >> 32 == WINDOW(space) >> 32) return space;
    return GLOBAL;
}

void *ptx_access(PtxThread *caller, int space, u64 address, u32 nbytes, u32 line) {
    Thread &thread = *static_cast<Thread *>(caller);
    if (space == GENERIC) space = ptx_space_of(address);
    if (address & (nbytes - 1))
        bad_access(thread, CUDA_ERROR_MISALIGNED_ADDRESS, space, address, nbytes, line,
                   "it is misaligned");
    if (space == GLOBAL) return global_data(thread, address, nbytes, line);
    if (u8 *data = private_data(thread, space, address, nbytes)) return data;
    bad_access(thread, CUDA_ERROR_ILLEGAL_ADDRESS, space, address, nbytes, line,
               "it is out of range");
}

void ptx_lock_atomics() { atomics_mutex.lock(); }
void ptx_unlock_atomics() { atomics_mutex.unlock(); }
