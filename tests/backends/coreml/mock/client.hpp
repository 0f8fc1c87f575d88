// Asks server.py to do what needs Python.
#pragma once

#include <string>
#include <vector>

namespace mock {

using Fields = std::vector<std::string>;

// An error that the server reported.
struct ServerError {
  std::string message;
};

Fields ask(const Fields& request);

}  // namespace mock
