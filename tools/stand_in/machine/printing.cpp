// Text: the library's own messages, and a kernel's printf and assert.
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "block.h"

namespace {

std::string string_at(PtxThread *thread, u32 line, u64 address) {
    std::string text;
    while (char next =
               *static_cast<char *>(ptx_access(thread, GENERIC, address++, 1, line)))
        text += next;
    return text;
}

// Each argument is aligned to its own size.
template <class T>
T next_argument(PtxThread *thread, u32 line, u64 &address) {
    u64 start = (address + sizeof(T) - 1) & -sizeof(T);
    address = start + sizeof(T);
    return *static_cast<T *>(ptx_access(thread, GENERIC, start, sizeof(T), line));
}

std::string convert(PtxThread *thread, u32 line, const std::string &field,
                    u64 &address) {
    const char *pattern = field.c_str();
    auto ends_in = [&](const char *kinds) { return std::strchr(kinds, field.back()); };
    if (ends_in("eEfFgGaA"))
        return format(pattern, next_argument<f64>(thread, line, address));
    if (ends_in("s")) {
        u64 text = next_argument<u64>(thread, line, address);
        return format(pattern, text ? string_at(thread, line, text).c_str() : "(null)");
    }
    if (!ends_in("cdiouxXp"))
        fault(*static_cast<Thread *>(thread), CUDA_ERROR_LAUNCH_FAILED, line,
              "printf has the unknown field " + field);
    if (field.find_first_of("lp") != field.npos)
        return format(pattern, next_argument<u64>(thread, line, address));
    return format(pattern, next_argument<u32>(thread, line, address));
}

std::string format_list(const char *pattern, va_list arguments) {
    char *text;
    int length = vasprintf(&text, pattern, arguments);
    if (length < 0) return pattern;
    std::string result(text, length);
    std::free(text);
    return result;
}

}  // namespace

std::string format(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    std::string text = format_list(pattern, arguments);
    va_end(arguments);
    return text;
}

void fail(CUresult code, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    Failure failure{code, format_list(pattern, arguments)};
    va_end(arguments);
    throw failure;
}

u32 ptx_printf(PtxThread *thread, u32 line, u64 pattern, u64 arguments) {
    std::string source = string_at(thread, line, pattern), text;
    u32 count = 0;
    for (size_t i = 0; i < source.size(); i++) {
        if (source[i] != '%') {
            text += source[i];
        } else if (source[i + 1] == '%') {
            text += source[i++];
        } else {
            size_t length = 2 + std::strspn(&source[i + 1], "#0- +.123456789hl");
            text += convert(thread, line, source.substr(i, length), arguments);
            i += length - 1;
            count++;
        }
    }
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
    return count;
}

void ptx_assertfail(PtxThread *thread, u32 line, u64 message, u64 file, u32 source_line,
                    u64 function) {
    std::fprintf(
        stderr,
        "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
        string_at(thread, line, file).c_str(), source_line,
        string_at(thread, line, function).c_str(), thread->ctaid[0], thread->ctaid[1],
        thread->ctaid[2], thread->tid[0], thread->tid[1], thread->tid[2],
        string_at(thread, line, message).c_str());
    throw Failure{CUDA_ERROR_ASSERT};
}
