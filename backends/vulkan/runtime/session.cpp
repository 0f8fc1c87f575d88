#include "session.hpp"

#include <cstdlib>
#include <cstring>

namespace depute::vulkan {
namespace {

// Weights share allocations of about this size, since Vulkan guarantees only 4096 allocations, of
// up to 1 GiB each.
constexpr uint64_t kBlockBytes = 256 << 20;
constexpr uint64_t kUploadBytes = 16 << 20;

std::string pipeline_folder(const depute_open_args& args) {
  const auto given = Options(args).get("pipeline_cache");
  return given ? *given : cache_folder(args.host, "vulkan");
}

// Returns the most multiply-adds for one queue submission. Drivers reset the device if a submission
// takes about two seconds. A slow phone, or one core of a GPU, does 2,000 million in a tenth of
// that.
double max_submission(const depute_open_args& args, const Device& device) {
  const bool is_discrete = device.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  const auto given = Options(args).get("max_submission");
  const double usual = std::max(is_discrete ? 20000.0 : 2000.0, 2000.0 * device.features.cores);
  const double millions = given ? std::strtod(given->c_str(), nullptr) : usual;
  if (millions < 1) fail(DEPUTE_INVALID_ARGUMENT, "the option max_submission must be at least 1");
  return 1e6 * millions;
}

}  // namespace

Session::Session(const depute_open_args& args)
    : host(args.host),
      device(Device::open(Options(args).get("device").value_or(""))),
      pipelines(device, pipeline_folder(args)),
      features(Options(args).get("plain_shaders") == "true" ? Features{} : device->features),
      max_work(max_submission(args, *device)) {
  const std::string chosen = std::string("Vulkan runs on ") + device->properties.deviceName;
  host->log(host, DEPUTE_LOG_INFO, chosen.c_str());
}

uint64_t Session::count_memory(uint64_t bytes) {
  check_memory(host, device_bytes_ + bytes, "its tensors on the device");
  device_bytes_ += bytes;
  return bytes;
}

Session::Identity Session::identity(const Storage& storage) {
  return {storage.role, storage.role == Role::kState ? storage.name : storage.key};
}

const Region& Session::region_of(const Storage& resident) const {
  const Region& region = residents_.at(identity(resident));
  if (region.range != resident.bytes()) {
    fail(DEPUTE_INVALID_FILE, "\"", identity(resident).second, "\" has ", region.range,
         " bytes in one partition and ", resident.bytes(),
         " in another. Give every method's VulkanPartitioner the same fp16");
  }
  return region;
}

void Session::load(const Blob& blob) {
  std::map<Identity, const Storage*> missing;
  for (const Storage& storage : blob.storages) {
    const bool resident = storage.role == Role::kWeight || storage.role == Role::kState;
    if (resident && !residents_.count(identity(storage))) missing[identity(storage)] = &storage;
  }
  std::vector<std::pair<const Storage*, Region>> targets;
  for (auto next = missing.begin(); next != missing.end();) {
    const size_t first = targets.size();
    uint64_t size = 0;
    for (; next != missing.end() && size < kBlockBytes; ++next) {
      targets.push_back({next->second, {VK_NULL_HANDLE, size, next->second->bytes()}});
      size += device->align(next->second->bytes());
    }
    blocks_.push_back(std::make_unique<Buffer>(*device, count_memory(size), Access::kDevice));
    for (size_t i = first; i < targets.size(); ++i)
      targets[i].second.buffer = blocks_.back()->handle;
  }
  upload(targets);
  for (const auto& [storage, region] : targets) residents_[identity(*storage)] = region;
}

void Session::reset(const Blob& blob) {
  std::vector<std::pair<const Storage*, Region>> targets;
  for (const Storage& storage : blob.storages) {
    if (storage.role == Role::kState) targets.push_back({&storage, region_of(storage)});
  }
  upload(targets);
}

void Session::upload(const std::vector<std::pair<const Storage*, Region>>& targets) {
  if (targets.empty()) return;
  uint64_t total = 0, used = 0;
  for (const auto& [storage, region] : targets) total += storage->key.empty() ? 0 : region.range;
  const Buffer source(*device, std::min(total, kUploadBytes), Access::kHostReads);
  Commands commands(*device);
  commands.begin();
  for (const auto& [storage, region] : targets) {
    if (storage->key.empty()) {
      device->vk.CmdFillBuffer(commands.handle, region.buffer, region.offset, region.range, 0);
      continue;
    }
    depute_bytes data;
    check_host(host->named_data(host, storage->key.c_str(), &data));
    check_blob(data.size == storage->count * storage->item_bytes(), "a weight has the wrong size");
    for (uint64_t done = 0; done < data.size;) {
      if (used == source.size) {
        commands.end();
        commands.run();
        commands.begin();
        used = 0;
      }
      const VkBufferCopy part{used, region.offset + done,
                              std::min<uint64_t>(data.size - done, source.size - used)};
      std::memcpy(source.mapped + used, static_cast<const uint8_t*>(data.data) + done, part.size);
      device->vk.CmdCopyBuffer(commands.handle, source.handle, region.buffer, 1, &part);
      used += part.size;
      done += part.size;
    }
    host->discard(host, data);
  }
  commands.end();
  commands.run();
}

void Session::reserve(uint64_t arena_bytes, uint64_t staging_bytes) {
  const auto grow = [&](std::unique_ptr<Buffer>& buffer, uint64_t size, Access access) {
    if (buffer && buffer->size >= size) return;
    count_memory(size - (buffer ? buffer->size : 0));
    buffer = std::make_unique<Buffer>(*device, size, access);
    ++generation;
  };
  grow(arena, arena_bytes, Access::kDevice);
  grow(staging, staging_bytes, Access::kHostReads);
}

}  // namespace depute::vulkan
