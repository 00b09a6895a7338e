// What happens on every call, and the functions through which tests observe it.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "driver.h"

namespace {

u64 setting(const char *name, u64 otherwise) {
    const char *text = std::getenv(name);
    return text ? std::strtoull(text, nullptr, 10) : otherwise;
}

Driver &make_driver() {
    const char *log = std::getenv("STAND_IN_LOG");
    Settings settings{
        .seed = setting("STAND_IN_SEED", 0),
        .memory_nbytes = setting("STAND_IN_MEMORY_NBYTES", 16ull << 30),
        .architecture = int(setting("STAND_IN_CAPABILITY", 90)),
        .devices = int(setting("STAND_IN_DEVICES", 2)),
        .driver_version = int(setting("STAND_IN_DRIVER_VERSION", 13000)),
        .peer_access = setting("STAND_IN_PEER_ACCESS", 1) != 0,
        .log = log ? log : "",
    };
    pthread_atfork([] { driver.mutex.lock(); }, [] { driver.mutex.unlock(); },
                   [] {
                       driver.forked = driver.initialized;
                       driver.mutex.unlock();
                   });
    return *new Driver{settings, Random{settings.seed}};
}

// The errors after which, according to cuda.h, the process or the context is unusable.
bool is_sticky(CUresult code) {
    return code == CUDA_ERROR_ILLEGAL_ADDRESS || code == CUDA_ERROR_LAUNCH_TIMEOUT ||
           code == CUDA_ERROR_ASSERT ||
           (code >= CUDA_ERROR_HARDWARE_STACK_ERROR &&
            code <= CUDA_ERROR_LAUNCH_FAILED);
}

std::string unsuffixed(const char *symbol) {
    return {symbol, std::strcspn(symbol, "_")};
}

void admit(EntryPoint &entry_point, Needs needs) {
    entry_point.calls++;
    auto due = entry_point.injected.begin();
    if (due != entry_point.injected.end() && due->first <= entry_point.successes) {
        CUresult code = due->second;
        entry_point.injected.erase(due);
        if (is_sticky(code) && !driver.sticky_error) driver.sticky_error = code;
        throw Failure{code};
    }
    if (needs >= INIT) {
        REQUIRE(driver.initialized, NOT_INITIALIZED, "cuInit has not succeeded");
        REQUIRE(!driver.forked, NOT_INITIALIZED,
                "this process was forked after cuInit");
    }
    if (needs >= HEALTH && driver.sticky_error) throw Failure{driver.sticky_error};
    if (needs >= CONTEXT) current_context();
}

// Returns text to Python. It stays valid until this thread's next such call.
const char *hand_over(std::string text) {
    thread_local std::string kept;
    kept = std::move(text);
    return kept.c_str();
}

}  // namespace

Driver &driver = make_driver();

CUresult enter(const char *symbol, EntryPoint *&cached, Needs needs,
               void (*run)(void *), void *body) {
    std::lock_guard lock(driver.mutex);
    if (!cached) cached = &driver.entry_points[unsuffixed(symbol)];
    try {
        admit(*cached, needs);
        run(body);
    } catch (const Failure &failure) {
        report(unsuffixed(symbol), failure);
        return failure.code;
    }
    cached->successes++;
    return CUDA_SUCCESS;
}

void report(const std::string &where, const Failure &failure) {
    if (failure.message.empty()) return;
    driver.violations.push_back(where + ": " + failure.message);
    const char *text = driver.violations.back().c_str();
    std::fprintf(stderr, "stand-in: %s\n", text);
    if (FILE *log = std::fopen(driver.settings.log.c_str(), "ae")) {
        std::fprintf(log, "%s\n", text);
        std::fclose(log);
    }
}

EXPORT const char *stand_in_calls() {
    std::lock_guard lock(driver.mutex);
    std::string text;
    for (auto &[name, entry_point] : driver.entry_points)
        if (entry_point.calls)
            text += format("%s %llu\n", name.c_str(), entry_point.calls);
    return hand_over(text);
}

EXPORT void stand_in_reset_calls() {
    std::lock_guard lock(driver.mutex);
    for (auto &[name, entry_point] : driver.entry_points) entry_point.calls = 0;
}

EXPORT void stand_in_inject(const char *name, int code, int after) {
    std::lock_guard lock(driver.mutex);
    EntryPoint &entry_point = driver.entry_points[name];
    entry_point.injected.emplace(entry_point.successes + after, CUresult(code));
}

EXPORT const char *stand_in_live() {
    std::lock_guard lock(driver.mutex);
    std::map<Allocation::Kind, size_t> kinds;
    for (auto &[address, allocation] : driver.allocations) kinds[allocation->kind]++;
    return hand_over(
        format("allocations %zu\npinned %zu\nmodules %zu\nstreams %zu\nevents %zu\n"
               "graphs %zu\nexecutables %zu\n",
               kinds[Allocation::DEVICE], kinds[Allocation::PINNED],
               driver.modules.objects.size(), driver.streams.objects.size(),
               driver.events.objects.size(), driver.graphs.objects.size(),
               driver.executables.objects.size()));
}

// Returns null if there is no violation with this index.
EXPORT const char *stand_in_violation(int index) {
    std::lock_guard lock(driver.mutex);
    if (size_t(index) >= driver.violations.size()) return nullptr;
    return hand_over(driver.violations[index]);
}
