// The .npy format: a magic string, a header that is a Python dict, and the data.
#include "runtime/cli/npy.hpp"

#include <cerrno>
#include <fstream>
#include <iterator>
#include <sstream>
#include "depute/system.hpp"

#include "kernels/support/dtype.hpp"

namespace depute {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::pair<depute_dtype, std::string_view> kCodes[] = {
    {DEPUTE_FLOAT32, "f4"}, {DEPUTE_FLOAT64, "f8"}, {DEPUTE_FLOAT16, "f2"},   {DEPUTE_INT64, "i8"},
    {DEPUTE_INT32, "i4"},   {DEPUTE_INT16, "i2"},   {DEPUTE_INT8, "i1"},      {DEPUTE_UINT8, "u1"},
    {DEPUTE_UINT16, "u2"},  {DEPUTE_BOOL, "b1"},    {DEPUTE_COMPLEX64, "c8"},
};

// Returns the value of `key` in the header: the text between the characters `open` and `close`.
std::string field(const std::string& header, const std::string& key, char open, char close) {
  const size_t at = header.find("'" + key + "':");
  const size_t start = at == header.npos ? at : header.find(open, at + key.size() + 3);
  const size_t end = start == header.npos ? start : header.find(close, start + 1);
  return end == header.npos ? "?" : header.substr(start + 1, end - start - 1);
}

std::vector<char> converted(const void* data, size_t count, DType from, DType to) {
  std::vector<char> result(count * element_size(to));
  convert(data, from, result.data(), to, count);
  return result;
}

}  // namespace

depute_argument Array::argument() const {
  depute_argument result = tensor(data.data(), dtype, sizes);
  if (!strides.empty()) result.strides = strides.data();
  return result;
}

Array read_npy(const std::string& path, depute_dtype wanted) {
  std::ifstream stream(os::path_of(path), std::ios::binary);
  if (!stream) throw std::runtime_error(path + ": " + std::strerror(errno));
  std::stringstream whole;
  whole << stream.rdbuf();
  return parse_npy(whole.str(), path, wanted);
}

Array parse_npy(const std::string& file, const std::string& name, depute_dtype wanted) {
  const auto fail = [&](const std::string& why) { throw std::runtime_error(name + ": " + why); };
  if (file.compare(0, 2, "PK") == 0) fail("it is a zip archive, such as .npz; give its .npy files");
  if (file.size() < 12 || file.compare(0, kMagic.size(), kMagic) != 0) {
    fail("it is not a .npy file; save each input with numpy.save");
  }
  const size_t length_size = file[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[8], length_size);
  const std::string header = file.substr(8 + length_size, length);

  Array array;
  const std::string code = field(header, "descr", '\'', '\'');
  if (code == "|O") fail("it holds Python objects; save an array of numbers");
  if (header.find('[') != header.npos) fail("it holds records; save an array of numbers");
  const auto known = std::find_if(std::begin(kCodes), std::end(kCodes), [&](const auto& entry) {
    return !code.empty() && entry.second == code.substr(1);
  });
  if (known == std::end(kCodes)) fail("its dtype, " + code + ", is not supported");
  array.dtype = known->first;
  const size_t item = depute_dtype_size(array.dtype);

  std::istringstream shape(field(header, "shape", '(', ')'));
  size_t size = item;
  char comma;
  for (int64_t n; shape >> n; shape >> comma) {
    if (n < 0 || __builtin_mul_overflow(size, n, &size)) fail("its shape is impossible");
    array.sizes.push_back(n);
  }
  const size_t start = 8 + length_size + header.size();
  if (!shape.eof() || file.size() - start != size) fail("it is truncated or damaged");
  array.data.assign(file.begin() + start, file.end());

  const size_t part = array.dtype == DEPUTE_COMPLEX64 ? item / 2 : item;
  for (size_t at = 0; code[0] == '>' && at < size; at += part) {
    std::reverse(array.data.data() + at, array.data.data() + at + part);
  }
  // Check for 'fortran_order': True. The spacing varies between writers, so search only for "True":
  // the header has no other boolean.
  if (header.find("True") != header.npos && size) {
    int64_t stride = 1;
    for (int64_t n : array.sizes) array.strides.push_back(std::exchange(stride, stride * n));
  }
  if (wanted == DEPUTE_BFLOAT16 && array.dtype == DEPUTE_FLOAT32) {
    array.data = converted(array.data.data(), size / item, DType::kFloat32, DType::kBFloat16);
    array.dtype = wanted;
  }
  return array;
}

std::string to_npy(const depute_argument& tensor) {
  const DType from = static_cast<DType>(tensor.dtype);
  const DType to = from == DType::kBFloat16 ? DType::kFloat32 : from;
  std::string header = "{'descr': '<";
  for (const auto& [dtype, code] : kCodes) {
    if (dtype == static_cast<depute_dtype>(to)) header += code;
  }
  header += "', 'fortran_order': False, 'shape': (";
  for (int32_t dim = 0; dim < tensor.rank; ++dim)
    header += std::to_string(tensor.sizes[dim]) + ", ";
  header += ")}";
  header.append(63 - (header.size() + 10) % 64, ' ') += '\n';
  const char prefix[] = {1, 0, static_cast<char>(header.size()),
                         static_cast<char>(header.size() >> 8)};
  const std::vector<char> data = converted(tensor.data, element_count(tensor), from, to);
  std::string file(kMagic);
  file.append(prefix, sizeof(prefix)).append(header).append(data.begin(), data.end());
  return file;
}

}  // namespace depute
