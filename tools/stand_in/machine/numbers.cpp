// The arithmetic that is too long to write out in translated code.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "ptx.h"

namespace {

struct FloatFormat {
    int exponent_bits, fraction_bits, padding_bits;
    u32 largest;  // the bits of the largest finite number; what follows is infinity

    int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    u32 sign() const { return 1u << (exponent_bits + fraction_bits); }
    u32 nan() const { return sign() - 1; }
};

// In the order of F16, BF16, TF32, E4M3, E5M2, F32. E4M3 has NaN for an infinity.
constexpr FloatFormat FORMATS[] = {
    {5, 10, 0, 0x7BFF}, {8, 7, 0, 0x7F7F}, {8, 10, 13, 0x3FBFF},
    {4, 3, 0, 0x7E},    {5, 2, 0, 0x7B},   {8, 23, 0, 0x7F7FFFFF},
};

u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

f64 power_of_two(int exponent) {
    return Register{.u64 = u64(exponent + 1023) << 52}.f64;
}

}  // namespace

void ptx_set_rounding(int rounding) {
    constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes[rounding]);
}

f32 ptx_flush(f32 x) { return std::fabs(x) < 0x1p-126f ? std::copysign(0.f, x) : x; }

// A card gives this one NaN for every f32 result. All its fraction bits are set, which
// exposes careless bit tricks.
f32 ptx_finish_f32(f32 x, int flags) {
    if (flags) x = ptx_clamp(flags & FTZ ? ptx_flush(x) : x, flags);
    return x == x ? x : Register{.u32 = 0x7FFFFFFF}.f32;
}

f64 ptx_clamp(f64 x, int flags) {
    if (flags & SAT) return x > 0 ? std::min(x, 1.0) : 0;
    return flags & RELU && x <= 0 ? 0 : x;
}

f64 ptx_widen(u32 bits, int type, int flags) {
    const FloatFormat &format = FORMATS[type];
    bits >>= format.padding_bits;
    u32 magnitude = bits & format.nan(), unit = 1u << format.fraction_bits;
    int exponent = magnitude >> format.fraction_bits;
    f64 x;
    if (magnitude > format.largest)
        x = magnitude % unit ? NAN : INFINITY;
    else if (exponent == 0 && flags & FTZ)
        x = 0;
    else
        x = (magnitude % unit + (exponent ? unit : 0)) *
            power_of_two(std::max(exponent, 1) - format.bias() - format.fraction_bits);
    return bits & format.sign() ? -x : x;
}

// A long double holds every 64-bit integer, on x86-64 and aarch64, so this rounds once.
u32 ptx_narrow(long double x, int type, int rounding, int flags) {
    const FloatFormat &format = FORMATS[type];
    if (flags & (SAT | RELU)) x = ptx_clamp(x, flags);
    if (x != x) return format.nan() << format.padding_bits;
    bool negative = std::signbit(x), outward = rounding == (negative ? RM : RP);
    bool nearest = rounding == RN || rounding == RNA;
    u64 magnitude = format.largest + 1;
    if (std::isfinite(x)) {
        int lowest = 1 - format.bias();
        int exponent = x == 0 ? lowest : std::max(std::ilogb(f64(x)), lowest);
        // As a double it may have been rounded up to the next power of two.
        if (exponent > lowest && std::fabs(x) < power_of_two(exponent)) exponent--;
        long double units =
            std::fabs(x) * power_of_two(format.fraction_bits - exponent);
        u64 whole = units;
        long double rest = units - whole;
        bool tie_goes_up = rounding == RNA || whole % 2;
        whole += nearest ? rest > 0.5 || (rest == 0.5 && tie_goes_up) : outward && rest;
        u64 limit = format.largest + (nearest || outward);
        magnitude =
            std::min((u64(exponent - lowest) << format.fraction_bits) + whole, limit);
    }
    if (flags & SATFINITE) magnitude = std::min<u64>(magnitude, format.largest);
    if (flags & FTZ && !(magnitude >> format.fraction_bits)) magnitude = 0;
    return (magnitude | (negative ? format.sign() : 0)) << format.padding_bits;
}

// An fma of 16-bit operands. An inexact result gets an odd last bit, so that rounding
// it to 16 bits gives the same as rounding the exact result.
f64 ptx_fma_to_odd(f64 a, f64 b, f64 c) {
    f64 product = a * b, sum = product + c, from_c = sum - product;
    f64 lost = (product - (sum - from_c)) + (c - from_c);
    if (!std::isfinite(sum) || lost == 0 || Register{.f64 = sum}.u64 % 2) return sum;
    return std::nextafter(sum, lost > 0 ? INFINITY : -INFINITY);
}

f64 ptx_minimum(f64 a, f64 b, int keeps_nan) {
    if (a != a || b != b) return keeps_nan ? NAN : a != a ? b : a;
    return a < b || (a == b && std::signbit(a)) ? a : b;
}

s128 ptx_limit(s128 x, int bits, int is_signed) {
    s128 highest = low_bits(bits - is_signed);
    return std::clamp<s128>(x, is_signed ? -highest - 1 : 0, highest);
}

u64 ptx_to_integer(f64 whole, int bits, int is_signed, u64 for_nan) {
    if (whole != whole) return for_nan;
    return ptx_limit(std::clamp(whole, -0x1p65, 0x1p65), bits, is_signed);
}

u64 ptx_bfe(u64 a, u32 start, u32 length, u32 bits, int is_signed) {
    start &= 0xFF, length &= 0xFF;
    bool negative =
        is_signed && length && a >> std::min(start + length - 1, bits - 1) & 1;
    u64 mask = start < bits ? low_bits(std::min(length, bits - start)) : 0;
    return (a >> start % 64 & mask) | (negative ? ~mask : 0);
}

u64 ptx_bfi(u64 a, u64 b, u32 start, u32 length, u32 bits) {
    start &= 0xFF, length &= 0xFF;
    if (start >= bits) return b;
    u64 mask = low_bits(length) << start;
    return (b & ~mask) | (a << start & mask);
}

u32 ptx_highest_bit(u64 a) { return a ? 63 - __builtin_clzll(a) : ~0u; }

u64 ptx_brev(u64 a, u32 bits) {
    u64 reversed = 0;
    for (u32 i = 0; i < bits; i++) reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

u32 ptx_popc(u64 a) { return __builtin_popcountll(a); }

u32 ptx_prmt(u32 a, u32 b, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = (u64(b) << 32 | a) >> 8 * (selectors & 7);
        result |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
}
