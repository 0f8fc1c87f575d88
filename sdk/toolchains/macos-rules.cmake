# Zig's linker crashes on -bundle. A dynamic library can be opened in the same way.
set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared)
set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
