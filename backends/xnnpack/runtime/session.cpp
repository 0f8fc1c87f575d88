// Reads the backend's options, and starts XNNPACK.
#include "session.hpp"

namespace depute::xnnpack {

Session::Session(const depute_open_args& args) : host(args.host), pool{host, {}} {
  allows_winograd = Options(args, {"winograd"}).get("winograd", {"on", "off"}) != "off";
  use_host_memory(host);
  initialize_xnnpack();
  check(xnn_create_workspace(&workspace), "create a workspace");
}

Session::~Session() { xnn_release_workspace(workspace); }

HostMemory Session::allocate(size_t bytes) const {
  void* memory = host->allocate(host, bytes);
  if (!memory) fail(DEPUTE_OUT_OF_MEMORY, "cannot get ", bytes, " bytes for packed weights");
  return {memory, {host}};
}

}  // namespace depute::xnnpack
