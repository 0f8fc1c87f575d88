// The C++17 API that generates token ids: a thin layer over generate.h that throws on failure.
#pragma once

#include "depute/generate.h"
#include "depute/module.hpp"

namespace depute {
inline namespace v1 {

// Generates from a language model. The module must outlive the generator.
class Generator {
 public:
  explicit Generator(Module& module) {
    depute_generator* generator = nullptr;
    check(depute_generator_create(module.handle(), &generator));
    generator_.reset(generator);
  }

  // Continues the prompt `text`, and calls `use(token)` for each new token. Generation ends when
  // `use` returns false, the model gives a stop token, or the context is full.
  template <class Use>
  void generate(const std::vector<int64_t>& text, Use use, depute_sampling sampling = {}) {
    sampling.struct_size = sizeof(sampling);
    check(depute_generator_feed(generator_.get(), text.data(), text.size(), &sampling));
    int64_t token = 0;
    do {
      check(depute_generator_next(generator_.get(), &token));
    } while (token >= 0 && use(token));
  }

  void save(const std::string& path, const std::string& note = "") const {
    check(depute_generator_save(handle(), path.c_str(), note.c_str()));
  }
  // Returns the note that was saved.
  std::string restore(const std::string& path) {
    const char* note = nullptr;
    check(depute_generator_restore(handle(), path.c_str(), &note));
    return note;
  }
  depute_generator* handle() const { return generator_.get(); }

 private:
  std::unique_ptr<depute_generator, void (*)(depute_generator*)> generator_{nullptr,
                                                                            depute_generator_free};
};

}  // namespace v1
}  // namespace depute
