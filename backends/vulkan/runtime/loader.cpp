#include "loader.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "depute/system.hpp"

namespace depute::vulkan {
namespace {

#if defined(_WIN32)
constexpr char kLoader[] = "vulkan-1.dll";
#elif defined(__APPLE__)
constexpr char kLoader[] = "libvulkan.1.dylib";
#elif defined(__ANDROID__)
constexpr char kLoader[] = "libvulkan.so";
#else
constexpr char kLoader[] = "libvulkan.so.1";
#endif

Instance open_instance(const char* path) {
  const os::Library library(path);
  void* entry = library.find("vkGetInstanceProcAddr");
  if (!entry) {
    fail(DEPUTE_UNAVAILABLE, "there is no Vulkan loader (",
         library.is_loaded() ? "that library is none" : library.error(),
         "). Install one (on Debian, libvulkan1), or name it in DEPUTE_VULKAN_LOADER");
  }
  Instance created{};
  const auto find = [&](const char* name) {
    const auto function = reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry)(created.handle, name);
    if (!function) fail(DEPUTE_UNAVAILABLE, path, " lacks ", name, "; Vulkan 1.1 is needed");
    return function;
  };
#define DEPUTE_FIND(name) reinterpret_cast<PFN_vk##name>(find("vk" #name))

  auto application = vk_struct<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "depute";
  application.apiVersion = VK_API_VERSION_1_1;
  auto info = vk_struct<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;
  // Without this, the loader hides drivers that are built on another API, such as MoltenVK.
  const char* portability = "VK_KHR_portability_enumeration";
  for (const auto& extension : enumerate<VkExtensionProperties>(
           DEPUTE_FIND(EnumerateInstanceExtensionProperties), nullptr)) {
    if (std::strcmp(extension.extensionName, portability) != 0) continue;
    info.flags = 1;  // VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR, which old headers lack
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  check(DEPUTE_FIND(CreateInstance)(&info, nullptr, &created.handle), "starting Vulkan");
#define DEPUTE_FILL(name) created.name = reinterpret_cast<PFN_vk##name>(find("vk" #name));
  DEPUTE_VULKAN_FUNCTIONS(DEPUTE_FILL)
#undef DEPUTE_FILL
#undef DEPUTE_FIND
  return created;
}

}  // namespace

const Instance& instance() {
  static std::mutex mutex;
  // The map is never destroyed, because a loaded model may outlive static objects.
  static auto& opened = *new std::map<std::string, Instance>;
  const std::string named = os::environment("DEPUTE_VULKAN_LOADER").value_or("");
  const char* path = named.empty() ? kLoader : named.c_str();
  const std::lock_guard lock(mutex);
  const auto found = opened.find(path);
  return (found != opened.end() ? found : opened.emplace(path, open_instance(path)).first)->second;
}

void check(VkResult result, const char* doing) {
  switch (result) {
    case VK_SUCCESS:
      return;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(DEPUTE_OUT_OF_MEMORY, "Vulkan ran out of ",
           result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device", " memory while ", doing,
           ". Free some, or export with fp16=True, quantized weights or smaller bounds on sizes");
    case VK_ERROR_DEVICE_LOST:
      fail(
          DEPUTE_BACKEND_FAILED, "the Vulkan device was lost while ", doing,
          ", as after a driver's reset or a timeout. Load the model again. If this repeats, lower ",
          "the option vulkan.max_submission, so that the device gets less work at a time");
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail(DEPUTE_UNAVAILABLE, "there is no Vulkan 1.1 device, since no driver was found. ",
           "Install the GPU's driver (on Debian, mesa-vulkan-drivers)");
    default:
      fail(DEPUTE_BACKEND_FAILED, "Vulkan gave the VkResult ", result, " while ", doing);
  }
}

}  // namespace depute::vulkan
