// A plugin for QEMU 7 and 8. It counts the instructions that one thread executes between two calls
// of getppid, and prints the count, then the share and the machine code of the hottest block.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian does not package qemu-plugin.h.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void* block));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int add, void* counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void* block);
void* qemu_plugin_tb_get_insn(const void* block, size_t index);
const void* qemu_plugin_insn_data(const void* instruction);

int qemu_plugin_version = 1;

enum { kGetppid = 173, kInstructionBytes = 4 };

static struct Block {
  struct Block* next;
  uint64_t executed;
  size_t length;
  uint8_t code[];
}* blocks;

static void on_translation(uint64_t id, void* translated) {
  const size_t length = qemu_plugin_tb_n_insns(translated);
  struct Block* block = calloc(1, sizeof(*block) + length * kInstructionBytes);
  block->next = blocks, block->length = length, blocks = block;
  for (size_t i = 0; i < length; ++i) {
    const void* code = qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, i));
    memcpy(block->code + i * kInstructionBytes, code, kInstructionBytes);
  }
  qemu_plugin_register_vcpu_tb_exec_inline(translated, 0, &block->executed, length);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number) {
  if (number != kGetppid) return;
  uint64_t total = 0, most = 0;
  const struct Block* hottest = blocks;
  for (struct Block* block = blocks; block; block = block->next) {
    if (block->executed > most) most = block->executed, hottest = block;
    total += block->executed, block->executed = 0;
  }
  printf("%llu %f ", (unsigned long long)total, (double)most / total);
  for (size_t i = 0; i < hottest->length * kInstructionBytes; ++i) printf("%02x", hottest->code[i]);
  printf("\n");
  fflush(stdout);
}

int qemu_plugin_install(uint64_t id, const void* info, int count, char** words) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
  return 0;
}
