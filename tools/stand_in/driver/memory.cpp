// Allocations. No address is used twice, so a stale pointer is always noticed.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "driver.h"

namespace {

// Device addresses are not mapped on the host, so a host that reads one crashes. Linux
// maps nothing between these two addresses on x86-64 or aarch64.
constexpr u64 FIRST_ADDRESS = 0x1000'0000'0000, LAST_ADDRESS = 0x5000'0000'0000;
constexpr u64 GAP_NBYTES = 1 << 20, POISON_NBYTES = 8 << 20;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// An address is aligned to exactly the 256 bytes that CUDA promises, and never to more.
u64 new_address(u64 nbytes) {
    static u64 next = FIRST_ADDRESS + 256;
    if (nbytes > LAST_ADDRESS - next - 2 * GAP_NBYTES)
        throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    return std::exchange(next, next + (nbytes / GAP_NBYTES + 2) * GAP_NBYTES);
}

int poison_file() {
    int file = memfd_create("poison", MFD_CLOEXEC);
    std::vector<u8> poison(POISON_NBYTES, POISON);
    if (write(file, poison.data(), poison.size()) == ssize_t(poison.size()))
        return file;
    close(file);
    throw Failure{CUDA_ERROR_OPERATING_SYSTEM, "cannot make the file of poison"};
}

// Maps memory that is filled with POISON. All of it is copy-on-write views of one file,
// so untouched gigabytes cost nothing.
u8 *map_poison(u64 nbytes) {
    static int file = poison_file();
    u8 *data = static_cast<u8 *>(mmap(nullptr, nbytes, PROT_NONE, RESERVED, -1, 0));
    if (data == MAP_FAILED) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    for (u64 at = 0; at < nbytes; at += POISON_NBYTES)
        if (mmap(data + at, std::min(nbytes - at, POISON_NBYTES),
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file,
                 0) == MAP_FAILED) {
            munmap(data, nbytes);
            throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
        }
    return data;
}

// The entry with the largest key up to `address`, or null.
template <class Map>
const typename Map::value_type *preceding(const Map &map, u64 address) {
    auto after = map.upper_bound(address);
    return after == map.begin() ? nullptr : &*--after;
}

void free_by_start(Allocation::Kind kind, u64 address) {
    auto found = driver.allocations.find(address);
    REQUIRE(found != driver.allocations.end() && found->second->kind == kind,
            INVALID_VALUE, "%#llx is not the start of a live allocation of this kind",
            address);
    free_allocation(address);
}

}  // namespace

Allocation::Allocation(Kind kind, Context &context, u64 size)
    : kind(kind), context(&context) {
    nbytes = size;
    if (kind != PINNED) address = new_address(nbytes);
    if (kind == PINNED || nbytes >= POISON_NBYTES)
        data = map_poison(nbytes);
    else
        data = static_cast<u8 *>(std::memset(new u8[nbytes], POISON, nbytes));
    if (kind == PINNED) address = reinterpret_cast<u64>(data);
}

Allocation::~Allocation() {
    if (kind == PINNED)  // keeps the addresses from being used again
        mmap(data, nbytes, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
    else if (nbytes >= POISON_NBYTES)
        munmap(data, nbytes);
    else
        delete[] data;
}

Allocation &allocate(Allocation::Kind kind, Context &context, u64 nbytes) {
    REQUIRE(nbytes, INVALID_VALUE, "the size is 0");
    bool counts = kind == Allocation::DEVICE;
    if (counts && nbytes > driver.settings.memory_nbytes - context.used_nbytes)
        throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    auto allocation = std::make_shared<Allocation>(kind, context, nbytes);
    if (counts) context.used_nbytes += nbytes;
    return *(driver.allocations[allocation->address] = allocation);
}

// cuda.h only says that freeing may wait for queued work. This never does, so work
// that still needs the memory faults.
void free_allocation(u64 address) {
    Allocation &allocation = *driver.allocations.at(address);
    allocation.freed = true;
    if (allocation.kind == Allocation::DEVICE)
        allocation.context->used_nbytes -= allocation.nbytes;
    if (allocation.kind == Allocation::PINNED)
        driver.freed_pinned[address] = address + allocation.nbytes;
    driver.allocations.erase(address);
}

const std::shared_ptr<Allocation> &allocation_at(u64 address, u64 nbytes) {
    auto *entry = preceding(driver.allocations, address);
    if (entry && entry->second->holds(address, nbytes)) return entry->second;
    REQUIRE(entry && address - entry->first <= entry->second->nbytes, INVALID_VALUE,
            "%#llx is in no live allocation (freed, pageable or out of range)",
            address);
    fail(CUDA_ERROR_INVALID_VALUE,
         "%llu bytes at offset %llu overrun an allocation of %llu", nbytes,
         address - entry->first, entry->second->nbytes);
}

const std::shared_ptr<Allocation> &reachable_from(const Context &context, u64 address,
                                                  u64 nbytes) {
    auto &allocation = allocation_at(address, nbytes);
    const Context *owner = allocation->context;
    REQUIRE(allocation->kind == Allocation::PINNED || owner == &context ||
                context.peers.count(owner),
            INVALID_VALUE,
            "%#llx is on device %d, to which device %d has no peer access", address,
            owner->device, context.device);
    return allocation;
}

bool is_pageable(const void *pointer) {
    u64 address = reinterpret_cast<u64>(pointer);
    auto *live = preceding(driver.allocations, address);
    auto *freed = preceding(driver.freed_pinned, address);
    return address && (address < FIRST_ADDRESS || address >= LAST_ADDRESS) &&
           !(live && live->second->holds(address, 1)) &&
           !(freed && address < freed->second);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    return call(__func__, CONTEXT, [&] {
        given(total) = driver.settings.memory_nbytes;
        given(free) = *total - current_context().used_nbytes;
    });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t nbytes) {
    return call(__func__, CONTEXT, [&] {
        CUdeviceptr &result = given(address);
        result = allocate(Allocation::DEVICE, current_context(), nbytes).address;
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return call(__func__, CONTEXT, [&] { free_by_start(Allocation::DEVICE, address); });
}

// With unified addressing all pinned memory is portable and mapped.
CUresult cuMemHostAlloc(void **pointer, size_t nbytes, unsigned flags) {
    return call(__func__, CONTEXT, [&] {
        known_flags(flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        void *&result = given(pointer);
        result = allocate(Allocation::PINNED, current_context(), nbytes).data;
    });
}

CUresult cuMemFreeHost(void *pointer) {
    return call(__func__, CONTEXT, [&] {
        free_by_start(Allocation::PINNED, reinterpret_cast<u64>(pointer));
    });
}
