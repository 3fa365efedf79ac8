#include "core/driver/device_properties.h"

#include <fmt/format.h>

#include <array>

namespace gpumem {

DeviceProperties DeviceProperties::of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
  };
  DeviceProperties properties;
  properties.ordinal = device;
  std::array<char, 256> name{};
  driver.cuDeviceGetName(name.data(), name.size() - 1, device);
  properties.name = name.data();
  driver.cuDeviceGetUuid(reinterpret_cast<CUuuid*>(properties.uuid.data()), device);
  driver.cuDeviceTotalMem(&properties.total_bytes, device);
  properties.pitch_alignment =
      std::max<size_t>(attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT), 1);
  properties.has_vmm = attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
  properties.has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  return properties;
}

std::string DeviceProperties::uuid_text() const {
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid[i]));
  }
  return text;
}

}  // namespace gpumem
