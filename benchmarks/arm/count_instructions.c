// A plugin for QEMU 7 and 8. It counts the instructions that one thread executes between two calls
// of getppid, and prints the count and the machine code of the hottest loop.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Debian does not package qemu-plugin.h.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void* block));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int add, void* counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void* block);
void* qemu_plugin_tb_get_insn(const void* block, size_t index);
const void* qemu_plugin_insn_haddr(const void* instruction);

int qemu_plugin_version = 1;

enum { kGetppid = 173 };

static struct Block {
  struct Block* next;
  uint64_t executed;
  const uint32_t* code;
}* blocks;

static void on_translation(uint64_t id, void* translated) {
  struct Block* block = malloc(sizeof(*block));
  *block =
      (struct Block){blocks, 0, qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(translated, 0))};
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_inline(translated, 0, &block->executed,
                                           qemu_plugin_tb_n_insns(translated));
}

// A translation block may be only part of a loop, so scan to the next backward conditional branch.
static void print_loop(const uint32_t* code) {
  for (;; ++code) {
    const int is_branch = (*code & 0xff000010) == 0x54000000 || (*code & 0x7e000000) == 0x34000000;
    if (is_branch && *code >> 23 & 1) break;
  }
  const uint32_t* start = code + ((int32_t)(*code << 8) >> 13);
  for (const uint8_t* byte = (const void*)start; byte < (const uint8_t*)(code + 1); ++byte)
    printf("%02x", *byte);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number) {
  if (number != kGetppid) return;
  uint64_t total = 0, most = 0;
  const struct Block* hottest = blocks;
  for (struct Block* block = blocks; block; block = block->next) {
    if (block->executed > most) most = block->executed, hottest = block;
    total += block->executed, block->executed = 0;
  }
  printf("%llu ", (unsigned long long)total);
  print_loop(hottest->code);
  printf("\n");
  fflush(stdout);
}

int qemu_plugin_install(uint64_t id, const void* info, int count, char** words) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
  return 0;
}
