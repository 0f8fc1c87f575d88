#include "shaders.hpp"

#include "spirv.h"

namespace depute::vulkan {
namespace {

#define DEPUTE_CODE(words) {words, sizeof(words)}
#define DEPUTE_SHADER(name, path, traits)                                  \
  {#name,                                                                  \
   Path::k##path,                                                          \
   Path::k##path == Path::kPlain ? #name : #name "/" #path,                \
   {DEPUTE_CODE(name##_##path##_WORD), DEPUTE_CODE(name##_##path##_HALF)}, \
   traits}
const Shader kShaders[] = {
    DEPUTE_SHADER(attention, Plain, 0),
    DEPUTE_SHADER(depthwise, Plain, 0),
    DEPUTE_SHADER(elementwise, Plain, 0),
    DEPUTE_SHADER(gemv, Plain, 0),
    DEPUTE_SHADER(gemv, Subgroups, 0),
    DEPUTE_SHADER(index, Plain, Shader::kChecksIndices),
    DEPUTE_SHADER(mask_end, Plain, 0),
    DEPUTE_SHADER(matmul, Plain, 0),
    DEPUTE_SHADER(matmul, Direct, 0),
    DEPUTE_SHADER(matmul, IntegerDot, 0),
#ifdef DEPUTE_HAS_COOPERATIVE
    DEPUTE_SHADER(matmul, Cooperative, 0),
#endif
    DEPUTE_SHADER(matvec, Plain, 0),
    DEPUTE_SHADER(normalize, Plain, 0),
    DEPUTE_SHADER(normalize, Subgroups, 0),
    DEPUTE_SHADER(pool, Plain, 0),
    DEPUTE_SHADER(reduce, Plain, 0),
    DEPUTE_SHADER(reduce, Subgroups, 0),
    DEPUTE_SHADER(resize, Plain, 0),
    DEPUTE_SHADER(scan, Plain, 0),
    DEPUTE_SHADER(texture_conv, Plain, Shader::kReadsTexture | Shader::kWritesTexture),
    DEPUTE_SHADER(to_texture, Plain, Shader::kWritesTexture),
};

}  // namespace

const Shader* find_shader(const std::string& name, Path path) {
  for (const Shader& shader : kShaders) {
    if (name == shader.name && path == shader.path) return &shader;
  }
  return nullptr;
}

}  // namespace depute::vulkan
