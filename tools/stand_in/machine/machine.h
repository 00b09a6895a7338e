// The device's side: running one kernel over its grid.
#pragma once

#include <cstdint>
#include <cstdlib>

// What cuda.h declares is what the library exports.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ptx.h"

// NaN in every float format, so that it spreads to whatever is computed from it.
constexpr u8 POISON = 0xFF;
constexpr u32 WARP_SIZE = 32;

// Ends a call or a kernel. It has a message if the caller broke a rule.
struct Failure {
    CUresult code;
    std::string message;
};

std::string format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
// Throws the `Failure` for a broken rule.
[[noreturn]] void fail(CUresult, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));
#define REQUIRE(condition, code, ...) \
    ((condition) ? void() : fail(CUDA_ERROR_##code, __VA_ARGS__))

// SplitMix64.
struct Random {
    u64 state;

    u64 next() {
        u64 bits = state += 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        return bits ^ bits >> 31;
    }
    u64 below(u64 limit) { return u128(next()) * limit >> 64; }

    template <class T>
    T take(std::vector<T> &items) {
        std::swap(items[below(items.size())], items.back());
        T item = items.back();
        items.pop_back();
        return item;
    }
};

// Addresses, and the host memory behind them.
struct Region {
    u64 address, nbytes;
    u8 *data;
    std::atomic<bool> freed{false};

    bool holds(u64 start, u64 length) const {
        return start - address < nbytes && length <= nbytes - (start - address);
    }
};

using Dimensions = std::array<u32, 3>;

struct Grid {
    const PtxKernel &kernel;
    Dimensions blocks, threads;
    u32 dynamic_shared_nbytes;
    const u8 *parameters;
    const u64 *variables;
    // The region of a global access. It throws if the kernel may not make that access.
    std::function<std::shared_ptr<Region>(u64 address, u64 nbytes)> find;
};

// Runs every thread, in an order drawn from `random`. Throws `Failure` on a fault.
void run_grid(const Grid &, Random &random);
