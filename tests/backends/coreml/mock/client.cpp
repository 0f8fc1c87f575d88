#include "client.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "runtime.hpp"

namespace mock {
namespace {

void send_all(int connection, const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t sent = write(connection, static_cast<const char*>(data) + done, size - done);
    expect(sent > 0, "the server has gone");
    done += sent;
  }
}

}  // namespace

// Each field is its size in 8 bytes, and then its bytes. A connection carries one exchange.
Fields ask(const Fields& request) {
  sockaddr_un address = {};
  address.sun_family = AF_UNIX;
  setting("COREML_MOCK_SOCKET").copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
  expect(connect(connection, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0,
         "there is no server");
  for (const std::string& field : request) {
    const uint64_t size = field.size();
    send_all(connection, &size, sizeof(size));
    send_all(connection, field.data(), size);
  }
  shutdown(connection, SHUT_WR);
  std::string bytes, chunk(1 << 16, 0);
  for (ssize_t got; (got = read(connection, chunk.data(), chunk.size())) > 0;) {
    bytes.append(chunk, 0, got);
  }
  close(connection);

  Fields reply;
  for (uint64_t at = 0, size; at < bytes.size(); at += sizeof(size) + size) {
    std::memcpy(&size, &bytes[at], sizeof(size));
    reply.push_back(bytes.substr(at + sizeof(size), size));
  }
  expect(!reply.empty(), "the server failed");
  if (!reply[0].empty()) throw ServerError{reply[0]};
  return {reply.begin() + 1, reply.end()};
}

// CommonCrypto's SHA-256. The context has 104 bytes, of which this uses the first 8.
extern "C" {

int CC_SHA256_Init(void* context) {
  std::memset(context, 0, 104);
  const auto* text = new std::string;
  std::memcpy(context, &text, sizeof(text));
  return 1;
}

int CC_SHA256_Update(void* context, const void* data, uint32_t size) {
  std::string* text;
  std::memcpy(&text, context, sizeof(text));
  text->append(static_cast<const char*>(data), size);
  return 1;
}

int CC_SHA256_Final(unsigned char* hash, void* context) {
  std::string* text;
  std::memcpy(&text, context, sizeof(text));
  std::memcpy(hash, ask({"sha256", *std::unique_ptr<std::string>(text)})[0].data(), 32);
  return 1;
}

}  // extern "C"

}  // namespace mock
