// usage: PROGRAM FILE [PLUGIN]. Runs the file on 1, 2, 3, 4 with the probe's gain at 2.
#include <cstdio>
#include <depute/module.hpp>

extern "C" const depute_plugin* depute_probe_plugin();

int main(int argc, char** argv) {
  try {
#ifdef LINKED
    depute::check(depute_register_plugin(depute_probe_plugin()));
#endif
    if (argc > 2) depute::check(depute_load_plugin(argv[2]));
    const depute_option gain{"probe", "gain", "2"};
    depute_load_options options{};
    options.struct_size = sizeof(options);
    options.threads = 1;
    options.options = &gain;
    options.option_count = 1;
    options.log = [](void*, depute_log_level level, const char* message) {
      if (level == DEPUTE_LOG_WARNING) std::printf("log: %s\n", message);
    };
    depute::Module module(argv[1], &options);
    const float x[] = {1, 2, 3, 4};
    const auto outputs = module.run({depute::tensor(x, {4})});
    for (size_t i = 0; i < outputs[0].size(); ++i) std::printf("%g ", outputs[0].as<float>()[i]);
  } catch (const depute::Error& error) {
    std::printf("%s", error.what());
    return 1;
  }
}
