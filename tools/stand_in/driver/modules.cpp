// Modules and their functions.
#include <dlfcn.h>

#include <cstring>

#include "driver.h"

namespace {

void open_library(Module &module, const void *cubin) {
    Unlocked unlocked;
    void *library = dlopen(translate(cubin).c_str(), RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library, SHARED_OBJECT_INIT_FAILED, "%s", dlerror());
    module.library.reset(library, dlclose);
    module.contents = static_cast<const PtxModule *>(dlsym(library, "ptx_module"));
}

// A cubin runs on cards of the same major version and the same or a later minor
// version.
void check_compatible(const PtxModule &contents) {
    u32 built = contents.architecture, device = driver.settings.architecture;
    bool fits = built / 10 == device / 10 && built <= device;
    REQUIRE(contents.architecture_only ? built == device : fits, NO_BINARY_FOR_GPU,
            "the cubin is for sm_%u, but the device is sm_%u", built, device);
    REQUIRE(int(contents.toolkit_major) <= driver.settings.driver_version / 1000,
            INVALID_IMAGE, "the cubin is from CUDA %u, but the driver has version %d",
            contents.toolkit_major, driver.settings.driver_version);
}

void make_variables(Module &module) {
    std::vector<u8 *> contents;
    for (u32 i = 0; i < module.contents->variable_count; i++) {
        u64 nbytes = module.contents->variable_nbytes[i];
        Allocation &variable = allocate(Allocation::VARIABLE, *module.context, nbytes);
        std::memset(variable.data, 0, nbytes);
        contents.push_back(variable.data);
        module.variables.push_back(variable.address);
    }
    module.contents->initialize(contents.data(), module.variables.data());
}

int function_attribute(const Function &function, CUfunction_attribute attribute) {
    const PtxKernel &kernel = *function.kernel;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return max_threads_of(kernel);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel.shared_nbytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return kernel.frame_local_nbytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return kernel.hardware_registers;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return function.module->contents->architecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return function.max_dynamic_shared_nbytes;
    default:
        fail(CUDA_ERROR_NOT_SUPPORTED, "the function attribute %d is unknown here",
             attribute);
    }
}

}  // namespace

// CUDA does not promise that unloading waits for queued launches. This does not wait,
// so such launches fault.
void unload(CUmodule handle) {
    auto module = driver.modules.remove(handle);
    module->unloaded = true;
    for (auto &[name, function] : module->functions) driver.functions.remove(function);
    for (u64 address : module->variables) free_allocation(address);
}

CUresult cuModuleLoadData(CUmodule *handle, const void *cubin) {
    return call(__func__, CONTEXT, [&] {
        REQUIRE(handle && cubin, INVALID_VALUE, "a pointer argument is null");
        auto module = std::make_shared<Module>();
        module->context = &current_context();
        open_library(*module, cubin);
        check_compatible(*module->contents);
        make_variables(*module);
        for (u32 i = 0; i < module->contents->kernel_count; i++) {
            const PtxKernel &kernel = module->contents->kernels[i];
            Function function{module->context, module, &kernel,
                              DEFAULT_SHARED_NBYTES - kernel.shared_nbytes};
            module->functions[kernel.name] =
                driver.functions.add(std::make_shared<Function>(function));
        }
        *handle = driver.modules.add(module);
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    return call(__func__, CONTEXT, [&] {
        REQUIRE(driver.modules[handle]->context == &current_context(), INVALID_CONTEXT,
                "the module is not of the current context");
        unload(handle);
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    return call(__func__, CONTEXT, [&] {
        auto &functions = driver.modules[handle]->functions;
        auto found = functions.find(&given(name));
        if (found == functions.end()) throw Failure{CUDA_ERROR_NOT_FOUND};
        given(function) = found->second;
    });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction handle) {
    return call(__func__, CONTEXT, [&] {
        given(value) = function_attribute(*driver.functions[handle], attribute);
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
    return call(__func__, CONTEXT, [&] {
        Function &function = *driver.functions[handle];
        REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                NOT_SUPPORTED, "setting the function attribute %d is unknown here",
                attribute);
        u32 fixed = function.kernel->shared_nbytes;
        REQUIRE(
            u32(value) <= max_shared_nbytes() - fixed, INVALID_VALUE,
            "%d dynamic and %u static bytes of shared memory exceed the device's %u",
            value, fixed, max_shared_nbytes());
        function.max_dynamic_shared_nbytes = value;
    });
}

// Answers as if a multiprocessor had room for exactly one block of the largest size.
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction handle,
                                                     int threads,
                                                     size_t shared_nbytes) {
    return call(__func__, CONTEXT, [&] {
        const Function &function = *driver.functions[handle];
        const PtxKernel &kernel = *function.kernel;
        REQUIRE(threads > 0, INVALID_VALUE, "the block has %d threads", threads);
        u64 warps = (threads - 1) / WARP_SIZE + 1;
        bool fits = u32(threads) <= max_threads_of(kernel) &&
                    shared_nbytes <= function.max_dynamic_shared_nbytes;
        u64 shared = std::max<u64>(kernel.shared_nbytes + shared_nbytes, 1);
        u64 room =
            std::min(MAX_THREADS / WARP_SIZE / warps, max_shared_nbytes() / shared);
        given(count) = fits ? room : 0;
    });
}
