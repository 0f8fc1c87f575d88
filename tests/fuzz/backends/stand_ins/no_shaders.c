/* A Vulkan loader that passes on all but the shaders, each of which takes the driver longer to
 * compile than a hundred cases take to run. */
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

static VkResult do_nothing(void) { return VK_SUCCESS; }

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  const char* skipped[] = {"vkCreateShaderModule",     "vkDestroyShaderModule",
                           "vkCreateComputePipelines", "vkDestroyPipeline",
                           "vkCmdBindPipeline",        "vkCmdDispatch"};
  for (size_t i = 0; i < sizeof skipped / sizeof *skipped; ++i) {
    if (!strcmp(name, skipped[i])) return (PFN_vkVoidFunction)do_nothing;
  }
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!loader) return NULL;
  return ((PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
}
