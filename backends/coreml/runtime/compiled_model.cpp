#include "compiled_model.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "foundation.hpp"

namespace depute::coreml {
namespace {

namespace fs = std::filesystem;

// Names a package's entry in the cache. The name includes the OS release, as releases may compile
// differently. placements.py must build the same name.
std::string cache_entry_of(const Package& package) {
  utsname system = {};
  uname(&system);
  return package.digest + "-" + system.release + ".mlmodelc";
}

// Renames a folder, or else copies it. Core ML compiles into the system's temporary folder, which
// may be on another volume than the cache.
void move_folder(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  fs::copy(from, to, fs::copy_options::recursive, error);
  std::error_code ignored;
  fs::remove_all(from, ignored);
  if (error) throw fs::filesystem_error("cannot copy", from, to, error);
}

// Creates the cache entry atomically, because other processes share the cache.
void compile_into(const fs::path& entry, const Package& package) {
  const TemporaryFolder draft(entry.parent_path());
  // Core ML names its result after the package, so concurrent compilations need distinct names.
  const fs::path source = draft.path / (draft.path.filename().string() + ".mlpackage");
  package.save(source);
  Id error = nullptr;
  const Id url = send::compile_model(class_named("MLModel"), ns_file_url(source), &error);
  if (!url) fail(DEPUTE_UNAVAILABLE, "Core ML cannot compile the model: ", describe_error(error));
  const fs::path compiled = draft.path / "compiled";
  move_folder(from_ns_string(send::path(url)), compiled);
  std::error_code not_renamed;
  fs::rename(compiled, entry, not_renamed);
  // If the entry exists, another process has just compiled the same model.
  if (not_renamed && !fs::exists(entry)) {
    throw fs::filesystem_error("cannot rename", compiled, entry, not_renamed);
  }
}

Object load_entry(const fs::path& entry, NSInteger units, Id& error) {
  const Object settings = Object::adopt(send::new_object(class_named("MLModelConfiguration")));
  send::set_compute_units(settings, units);
  error = nullptr;
  return Object::retain(
      send::load_model(class_named("MLModel"), ns_file_url(entry), settings, &error));
}

void evict(const fs::path& entry) {
  const TemporaryFolder trash(entry.parent_path());
  std::error_code already_gone;
  fs::rename(entry, trash.path / "evicted", already_gone);
}

}  // namespace

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  fs::create_directories(parent);
  std::string name = parent / "depute_XXXXXX";
  if (!mkdtemp(name.data())) {
    throw fs::filesystem_error("cannot make a folder", parent, {errno, std::generic_category()});
  }
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

CompiledModel::CompiledModel(const Package& package, NSInteger units, fs::path cache) try {
  if (cache.empty()) cache = own_cache_.emplace(fs::temp_directory_path()).path;
  // The path must be stable, since it is the key of Core ML's own device-specific cache.
  const fs::path entry = fs::absolute(cache) / cache_entry_of(package);
  Id error = nullptr;
  if (fs::exists(entry)) {
    model_ = load_entry(entry, units, error);
    if (model_) return;
    // The system may have purged some of the entry's files to free space.
    evict(entry);
  }
  compile_into(entry, package);
  model_ = load_entry(entry, units, error);
  if (!model_) fail(DEPUTE_UNAVAILABLE, "Core ML cannot load ", entry, ": ", describe_error(error));
} catch (const fs::filesystem_error& error) {
  fail(DEPUTE_IO_FAILED, "cannot keep the compiled model: ", error.what());
}

}  // namespace depute::coreml
