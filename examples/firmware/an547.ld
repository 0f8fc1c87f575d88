/* Arm's AN547: code and the model in ITCM, the stack in DTCM, and other data in the internal SRAM.
 * There is no heap: _sbrk is not defined, so any call of malloc fails to link. */
MEMORY {
  ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  DTCM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
  SRAM (rw) : ORIGIN = 0x21000000, LENGTH = 2M
}
ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > ITCM
  .rodata : { *(.rodata*) } > ITCM
  .ARM.exidx : { *(.ARM.exidx*) } > ITCM
  /* The stack is lowest, so that an overflow cannot corrupt other data. */
  .stack (NOLOAD) : { stack_limit = .; . += 16K; stack_top = .; } > DTCM
  .tcm (NOLOAD) : { *(.tcm) } > DTCM
  .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > SRAM AT > ITCM
  data_image = LOADADDR(.data);
  .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; } > SRAM
}
