// Which settings a device and its driver can honour.
#pragma once

#include <vector>

#include "core/driver/device_properties.h"
#include "core/settings/settings.h"

namespace gpumem {

// A message for each setting that asks for what they lack. That is never a silent fallback.
std::vector<std::string> unsupported(const Settings& settings, const DeviceProperties& device);

}  // namespace gpumem
