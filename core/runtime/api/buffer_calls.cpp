// The part of the C API that allocates device buffers and copies their contents.
#include "runtime/api/api.hpp"

namespace depute {
namespace {

Status allocate(depute_module* module, const char* backend, size_t size, depute_buffer** result) {
  if (!module || !backend || !result) return refuse({"the module, backend or buffer is null"});
  *result = nullptr;
  const ModuleLock lock(*module);
  Plugins& plugins = module->executor->plugins();
  Context& ctx = module->executor->context();
  for (const BackendSession* session = plugins.sessions(); session; session = session->next) {
    if (std::string_view(backend) != session->plugin->name) continue;
    if (!memory_of(*session)) return refuse({"the backend \"", backend, "\" has no device memory"});
    auto buffer = std::make_unique<depute_buffer>();
    Status status = ctx.check_memory(size);
    if (status.ok()) status = allocate_buffer(plugins, *session, size, *buffer);
    if (!status.ok()) return last_error = ctx.message(), status;
    *result = buffer.release();
    return {};
  }
  return refuse({"the module runs nothing on the backend \"", backend, "\""});
}

// Calls `call` with a temporary context through which it can call the buffer's backend. The
// module's own context cannot be used, because a buffer may outlive its module.
template <class Call>
depute_status with_host(const depute_buffer* buffer, const Call& call) {
  return without_exceptions([&] {
    if (!buffer) return refuse({"the buffer is null"});
    BareHost host;
    const Status status = call(host);
    if (!status.ok()) last_error = host.ctx.message();
    return status;
  });
}

}  // namespace
}  // namespace depute

using namespace depute;

depute_status depute_buffer_allocate(depute_module* module, const char* backend, size_t size,
                                     depute_buffer** buffer) {
  return without_exceptions([&] { return allocate(module, backend, size, buffer); });
}

void depute_buffer_free(depute_buffer* buffer) {
  if (!buffer) return;
  with_host(buffer,
            [&](BareHost& host) { return release_buffer(host.plugins, *buffer), Status{}; });
  delete buffer;
}

depute_status depute_buffer_write(depute_buffer* buffer, const void* from, size_t size) {
  return with_host(buffer, [&](BareHost& host) {
    return upload(host.ctx, host.plugins, *buffer, {from, size});
  });
}

depute_status depute_buffer_read(depute_buffer* buffer, void* to, size_t size) {
  return with_host(
      buffer, [&](BareHost& host) { return download(host.ctx, host.plugins, *buffer, to, size); });
}

void* depute_buffer_handle(const depute_buffer* buffer) { return buffer->handle; }
