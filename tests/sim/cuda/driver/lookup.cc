// Finding a function by name, version and flags.

#include <algorithm>
#include <cstring>

#include "sim/cuda/driver/settings.h"
#include "sim/cuda/driver/state.h"

namespace sim {

extern "C" const Function *const __start_sim_functions[], *const __stop_sim_functions[];

static CUdriverProcAddressQueryResult look_up(const char *name, void *&address, int version,
                                              cuuint64_t flags) {
    require(name && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    // Only CUDA 13 documents that a version beyond the driver's is refused.
    require(version <= sim_driver_version || sim_driver_version < 13000);

    // The flag is ignored for a function that has no such form. Otherwise only that form will do.
    auto is_its_form = [&](const Function *f) {
        return f->form == Form::per_thread && strcmp(f->name, name) == 0;
    };
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM &&
                      std::any_of(__start_sim_functions, __stop_sim_functions, is_its_form);
    auto status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    const Function *best = nullptr;
    for (auto row = __start_sim_functions; row != __stop_sim_functions; ++row) {
        const Function *function = *row;
        if (strcmp(function->name, name) != 0 || function->since > sim_driver_version ||
            (function->form == Form::per_thread) != per_thread)
            continue;
        status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (function->since <= version && (!best || function->since > best->since))
            best = function;
    }
    address = !best                             ? nullptr
              : settings().private_entry_points ? best->private_twin
                                                : best->exported;
    return best ? CU_GET_PROC_ADDRESS_SUCCESS : status;
}

API_BEFORE_INIT(cuGetProcAddress, , 11030, const char *name, void **out, int version,
                cuuint64_t flags) {
    auto status = look_up(name, at(out), version, flags);
    require(status == CU_GET_PROC_ADDRESS_SUCCESS, CUDA_ERROR_NOT_FOUND);
}

API_BEFORE_INIT(cuGetProcAddress, _v2, 12000, const char *name, void **out, int version,
                cuuint64_t flags, CUdriverProcAddressQueryResult *status_out) {
    auto status = look_up(name, at(out), version, flags);
    if (status_out)
        *status_out = status;
}

// The tables are undocumented. This refusal is where the real runtime stops.
API_BEFORE_INIT(cuGetExportTable, , 3000, const void **, const CUuuid *) {
    throw CUDA_ERROR_NOT_SUPPORTED;
}

} // namespace sim
