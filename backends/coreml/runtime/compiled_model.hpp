// Compiles a package, keeps the result in the cache, and loads it.
#pragma once

#include <optional>

#include "objc.hpp"
#include "package.hpp"

namespace depute::coreml {

// A new folder with a unique name. It is removed, with its contents, by the destructor.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path;
};

class CompiledModel {
 public:
  // `units` is an MLComputeUnits. If `cache` is empty, the compiled files last as long as this
  // object. A package that this system cannot compile or load fails with DEPUTE_UNAVAILABLE.
  CompiledModel(const Package& package, NSInteger units, std::filesystem::path cache);

  // The MLModel.
  Id get() const { return model_; }

 private:
  std::optional<TemporaryFolder> own_cache_;
  Object model_;
};

}  // namespace depute::coreml
