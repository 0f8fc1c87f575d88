/* Runs a blob under qemu-xtensa, with the program (xtensa/main.c) installed beside this library. */
#define _GNU_SOURCE
#include "blob.h"

#ifdef CADENCE_XTENSA_PROGRAM
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Uses a socket because, unlike a pipe, a socket can avoid SIGPIPE if the emulator has died. */
static bool transfer(int socket, int8_t* data, size_t size, bool sends) {
  while (size) {
    const ssize_t done =
        sends ? send(socket, data, size, MSG_NOSIGNAL) : recv(socket, data, size, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    data += done;
    size -= (size_t)done;
  }
  return true;
}

static bool find_program(char* path, size_t size) {
  static const char kName[] = CADENCE_XTENSA_PROGRAM;
  Dl_info library;
  if (!dladdr(kName, &library)) return false;
  const char* slash = strrchr(library.dli_fname, '/');
  const int folder = slash ? (int)(slash + 1 - library.dli_fname) : 0;
  snprintf(path, size, "%.*s%s", folder, library.dli_fname, kName);
  return access(path, R_OK) == 0;
}

static bool start(char* program, int socket, pid_t* child) {
  char* const argv[] = {"qemu-xtensa", "-cpu", "dc233c", program, NULL};
  posix_spawn_file_actions_t actions;
  if (posix_spawn_file_actions_init(&actions)) return false;
  const bool started = !posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO) &&
                       !posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO) &&
                       !posix_spawnp(child, argv[0], &actions, NULL, argv, environ);
  posix_spawn_file_actions_destroy(&actions);
  return started;
}

const char* cadence_emulate(const Blob* blob, int8_t* const* spaces) {
  char program[PATH_MAX];
  int sockets[2];
  pid_t child;
  if (!find_program(program, sizeof(program))) {
    return "the engine \"xtensa\" needs " CADENCE_XTENSA_PROGRAM " beside the backend's library";
  }
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets)) return "cannot open a socket";
  const bool started = start(program, sockets[1], &child);
  close(sockets[1]);
  bool ok = started && transfer(sockets[0], spaces[0], blob->spaces[0].size, true);
  for (uint32_t i = first_input(blob); ok && i < space_count(blob); ++i) {
    ok = transfer(sockets[0], spaces[i], blob->spaces[i].size, i < first_output(blob));
  }
  close(sockets[0]);
  if (!started) return "the engine \"xtensa\" needs qemu-xtensa on the PATH; install qemu-user";
  while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
  return ok ? NULL : "qemu-xtensa stopped before it gave the outputs";
}

#else

const char* cadence_emulate(const Blob* blob, int8_t* const* spaces) {
  (void)blob, (void)spaces;
  return "this build has no engine \"xtensa\". On Linux, install gcc-xtensa-lx106 and qemu-user, "
         "then build depute-cadence again";
}

#endif
