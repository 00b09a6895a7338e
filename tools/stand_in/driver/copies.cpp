// Copies and fills.
#include <algorithm>
#include <cstring>

#include "driver.h"

namespace {

// Looks an address up when the work runs. The result keeps the memory alive.
std::shared_ptr<u8> bytes_at(u64 address, u64 nbytes) {
    std::lock_guard lock(driver.mutex);
    try {
        auto &allocation = allocation_at(address, nbytes);
        return {allocation, allocation->data + (address - allocation->address)};
    } catch (const Failure &) {
        fail(CUDA_ERROR_ILLEGAL_ADDRESS,
             "a copy or fill uses %#llx, which has been freed", address);
    }
}

const Allocation &on_device(u64 address, u64 nbytes) {
    const Allocation &allocation = *allocation_at(address, nbytes);
    REQUIRE(allocation.kind != Allocation::PINNED, INVALID_VALUE,
            "%#llx is host memory, given as device memory", address);
    return allocation;
}

u64 pinned(const void *pointer, u64 nbytes) {
    u64 address = reinterpret_cast<u64>(pointer);
    REQUIRE(allocation_at(address, nbytes)->kind == Allocation::PINNED, INVALID_VALUE,
            "%#llx is device memory, given as host memory", address);
    return address;
}

void submit_copy(const std::shared_ptr<Stream> &stream, const Copy &copy) {
    check(copy);
    submit(stream, copy);
}

void submit_fill(CUstream handle, const Fill &fill) {
    auto stream = stream_of(handle);
    if (!fill.count) return;
    check(fill, *stream->context);
    submit(stream, fill);
}

}  // namespace

void check(const Copy &copy) {
    allocation_at(copy.to, copy.nbytes);
    allocation_at(copy.from, copy.nbytes);
    REQUIRE(std::max(copy.to, copy.from) - std::min(copy.to, copy.from) >= copy.nbytes,
            INVALID_VALUE, "the source and the destination overlap");
}

void check(const Fill &fill, const Context &context) {
    u32 size = fill.element_nbytes;
    REQUIRE(size == 1 || size == 2 || size == 4, INVALID_VALUE,
            "the element size is %u, not 1, 2 or 4", size);
    REQUIRE(fill.to % size == 0, INVALID_VALUE, "%#llx is not aligned to %u bytes",
            fill.to, size);
    reachable_from(context, fill.to, std::min(fill.count, ~0ull / size) * size);
}

void Copy::operator()(Random &) const {
    std::memcpy(bytes_at(to, nbytes).get(), bytes_at(from, nbytes).get(), nbytes);
}

void Fill::operator()(Random &) const {
    auto bytes = bytes_at(to, count * element_nbytes);
    if (element_nbytes == 1) std::memset(bytes.get(), value, count);
    if (element_nbytes == 2)
        std::fill_n(reinterpret_cast<u16 *>(bytes.get()), count, value);
    if (element_nbytes == 4)
        std::fill_n(reinterpret_cast<u32 *>(bytes.get()), count, value);
}

// Pageable memory is staged during the call, and pinned memory read when the copy runs.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t nbytes,
                           CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        if (!nbytes) return;
        on_device(to, nbytes);
        if (!is_pageable(from))
            return submit_copy(stream, {to, pinned(from, nbytes), nbytes});
        std::string staged(static_cast<const char *>(from), nbytes);
        submit(stream, [to, staged = std::move(staged)](Random &) {
            std::memcpy(bytes_at(to, staged.size()).get(), staged.data(),
                        staged.size());
        });
    });
}

// A copy to pageable memory has finished when the call returns.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t nbytes, CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        if (!nbytes) return;
        on_device(from, nbytes);
        if (!is_pageable(to))
            return submit_copy(stream, {pinned(to, nbytes), from, nbytes});
        // Copy through a buffer of our own. A sticky error ends the wait early, and the
        // caller may then free `to` while the copy is still pending.
        std::shared_ptr<u8[]> staged(new u8[nbytes]);
        wait_for(submit(stream, [=](Random &) {
            std::memcpy(staged.get(), bytes_at(from, nbytes).get(), nbytes);
        }));
        std::memcpy(to, staged.get(), nbytes);
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t nbytes,
                           CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        if (!nbytes) return;
        on_device(to, nbytes);
        on_device(from, nbytes);
        submit_copy(stream, {to, from, nbytes});
    });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t nbytes, CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        if (!nbytes) return;
        REQUIRE(on_device(to, nbytes).context == &context_of(to_context) &&
                    on_device(from, nbytes).context == &context_of(from_context),
                INVALID_VALUE,
                "the memory is not of the context that is given with it");
        submit_copy(stream, {to, from, nbytes});
    });
}

CUresult cuMemsetD8Async(CUdeviceptr to, u8 value, size_t count, CUstream stream) {
    return call(__func__, CONTEXT, [&] { submit_fill(stream, {to, count, value, 1}); });
}

CUresult cuMemsetD16Async(CUdeviceptr to, u16 value, size_t count, CUstream stream) {
    return call(__func__, CONTEXT, [&] { submit_fill(stream, {to, count, value, 2}); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, u32 value, size_t count, CUstream stream) {
    return call(__func__, CONTEXT, [&] { submit_fill(stream, {to, count, value, 4}); });
}
