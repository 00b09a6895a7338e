// Devices and their primary contexts.
#include <cstdio>

#include "driver.h"

namespace {

thread_local std::vector<Context *> context_stack;

Context &primary_context(CUdevice device) {
    REQUIRE(size_t(device) < driver.contexts.size(), INVALID_DEVICE,
            "there is no device %d", device);
    return driver.contexts[device];
}

CUcontext handle_of(Context *context) { return reinterpret_cast<CUcontext>(context); }

int device_attribute(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return driver.settings.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return driver.settings.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return MAX_BLOCK[0];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return MAX_BLOCK[1];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return MAX_BLOCK[2];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return MAX_GRID[0];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return MAX_GRID[1];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return MAX_GRID[2];
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return DEFAULT_SHARED_NBYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return max_shared_nbytes();
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return MAX_REGISTERS;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return MAX_PITCH;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP_SIZE;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY: return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return CU_COMPUTEMODE_DEFAULT;
    default:
        fail(CUDA_ERROR_NOT_SUPPORTED, "the device attribute %d is unknown here",
             attribute);
    }
}

void reset(Context &context) {
    for (CUmodule module : driver.modules.of(context)) unload(module);
    for (CUstream stream : driver.streams.of(context)) driver.streams.remove(stream);
    for (CUevent event : driver.events.of(context)) driver.events.remove(event);
    for (auto &[address, allocation] : std::map(driver.allocations))
        if (allocation->context == &context) free_allocation(address);
    context.peers.clear();
    for (Context &other : driver.contexts) other.peers.erase(&context);
}

void synchronize(Context &context) {
    std::vector<Mark> ends;
    for (auto &stream : driver.busy)
        if (stream->context == &context) ends.push_back(end_of(stream));
    for (const Mark &end : ends) release(end);
    for (const Mark &end : ends) wait_for(end);
}

}  // namespace

Context &current_context() {
    REQUIRE(!context_stack.empty(), INVALID_CONTEXT,
            "this thread has no current context");
    REQUIRE(context_stack.back()->retained, CONTEXT_IS_DESTROYED,
            "the current context has been released");
    return *context_stack.back();
}

Context &context_of(CUcontext handle) {
    for (Context &context : driver.contexts)
        if (handle == handle_of(&context) && context.retained) return context;
    fail(CUDA_ERROR_INVALID_CONTEXT, "%p is not a retained context",
         static_cast<void *>(handle));
}

// From the programming guide's table of compute capabilities.
u32 max_shared_nbytes() {
    switch (int architecture = driver.settings.architecture) {
    case 70: return 96 << 10;
    case 75: return 64 << 10;
    case 80:
    case 87: return 163 << 10;
    case 90:
    case 100:
    case 103:
    case 110: return 227 << 10;
    default: return architecture < 70 ? DEFAULT_SHARED_NBYTES : 99 << 10;
    }
}

CUresult cuInit(unsigned flags) {
    return call(__func__, driver.forked ? INIT : NOTHING, [&] {
        known_flags(flags, 0);
        if (!driver.settings.devices) throw Failure{CUDA_ERROR_NO_DEVICE};
        for (int i = driver.contexts.size(); i < driver.settings.devices; i++) {
            Context &context = driver.contexts.emplace_back(Context{i});
            context.legacy_stream.reset(new Stream{&context, false});
        }
        driver.initialized = true;
    });
}

CUresult cuDriverGetVersion(int *version) {
    return call(__func__, NOTHING,
                [&] { given(version) = driver.settings.driver_version; });
}

CUresult cuDeviceGetCount(int *count) {
    return call(__func__, INIT, [&] { given(count) = driver.contexts.size(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return call(__func__, INIT,
                [&] { given(device) = primary_context(ordinal).device; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    return call(__func__, INIT, [&] {
        primary_context(device);
        REQUIRE(name && length > 0, INVALID_VALUE, "there is no room for the name");
        std::snprintf(name, length, "Stand-in sm_%d", driver.settings.architecture);
    });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
    return call(__func__, INIT, [&] {
        primary_context(device);
        given(value) = device_attribute(attribute);
    });
}

CUresult cuDeviceTotalMem(size_t *nbytes, CUdevice device) {
    return call(__func__, INIT, [&] {
        primary_context(device);
        given(nbytes) = driver.settings.memory_nbytes;
    });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    return call(__func__, INIT, [&] {
        bool distinct = &primary_context(device) != &primary_context(peer);
        given(can) = distinct && driver.settings.peer_access;
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    return call(__func__, INIT, [&] {
        Context &context = primary_context(device);
        given(handle) = handle_of(&context);
        context.retained++;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return call(__func__, INIT, [&] {
        Context &context = primary_context(device);
        REQUIRE(context.retained, INVALID_CONTEXT, "the context is not retained");
        if (!--context.retained) reset(context);
    });
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    return call(__func__, INIT, [&] {
        given(handle) =
            context_stack.empty() ? nullptr : handle_of(context_stack.back());
    });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    return call(__func__, INIT, [&] {
        Context *context = handle ? &context_of(handle) : nullptr;
        if (!context_stack.empty()) context_stack.pop_back();
        if (context) context_stack.push_back(context);
    });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
    return call(__func__, INIT, [&] { context_stack.push_back(&context_of(handle)); });
}

CUresult cuCtxPopCurrent(CUcontext *handle) {
    return call(__func__, INIT, [&] {
        REQUIRE(!context_stack.empty(), INVALID_CONTEXT, "there is no context to pop");
        if (handle) *handle = handle_of(context_stack.back());
        context_stack.pop_back();
    });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return call(__func__, INIT, [&] { given(device) = current_context().device; });
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
    return call(__func__, CONTEXT, [&] {
        Context &context = current_context(), &peer = context_of(handle);
        known_flags(flags, 0);
        REQUIRE(&peer != &context, INVALID_CONTEXT, "a context is not its own peer");
        if (!driver.settings.peer_access)
            throw Failure{CUDA_ERROR_PEER_ACCESS_UNSUPPORTED};
        if (!context.peers.insert(&peer).second)
            throw Failure{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED};
    });
}

CUresult cuCtxSynchronize() {
    return call(__func__, CONTEXT, [&] { synchronize(current_context()); });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
    return call(__func__, HEALTH,
                [&] { synchronize(handle ? context_of(handle) : current_context()); });
}
