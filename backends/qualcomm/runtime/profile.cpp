// Reads Qualcomm's CSV profile from a temporary folder, and turns it into profiling events.
#include "profile.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace depute::qualcomm {

Profile::Profile() {
  std::string name = std::filesystem::temp_directory_path() / "depute-qnn-XXXXXX";
  if (!mkdtemp(name.data())) {
    fail(DEPUTE_IO_FAILED, "cannot make ", name, " for the profile. Set TMPDIR");
  }
  folder_ = name;
}

Profile::~Profile() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void Profile::report(const depute_host* host, uint64_t start_ns, uint64_t end_ns) {
  std::vector<std::pair<std::string, double>> ops;
  double cycles = 0, busy_ns = end_ns - start_ns;
  std::ifstream file(path());
  file.seekg(bytes_read_);
  for (std::string line; std::getline(file, line); bytes_read_ += line.size() + 1) {
    // The columns are timestamp, kind, value, unit, source, level and name.
    std::string cells[7];
    std::istringstream row(line);
    for (std::string& cell : cells) std::getline(row, cell, ',');
    const double value = std::atof(cells[2].c_str());
    if (cells[1] == "NODE" && cells[3] == "CYCLES") {
      ops.emplace_back(cells[6].substr(0, cells[6].find_first_of(": ")), value);
      cycles += value;
    } else if (cells[6] == "Accelerator (execute) time") {
      busy_ns = std::min(busy_ns, value * 1e3);
    }
  }
  double now = 0;
  for (const auto& [name, spent] : ops) {
    // The exporter names each node <op>_handle<debug handle>_<number>.
    const size_t mark = name.rfind("_handle");
    const int64_t handle = mark == name.npos ? -1 : std::atoll(name.c_str() + mark + 7);
    const std::string shown = name.substr(0, mark);
    depute_event event{sizeof event, shown.c_str(), handle, start_ns + uint64_t(now), 0};
    now += busy_ns * spent / std::max(cycles, 1.0);
    event.end_ns = start_ns + uint64_t(now);
    event.count = static_cast<uint64_t>(spent);
    host->event(host, &event);
  }
}

}  // namespace depute::qualcomm
