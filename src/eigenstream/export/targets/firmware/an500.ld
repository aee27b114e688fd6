/* The memory of the MPS2 AN500 board. */
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
PROVIDE(stack_top = ORIGIN(RAM) + LENGTH(RAM));

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > CODE
    data_image = LOADADDR(.data);
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
}
