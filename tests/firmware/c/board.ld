/* QEMU's mps2-an386. verbcore gets a section of its own, so that its share of the flash can be read off. */
MEMORY {
    FLASH : ORIGIN = 0x00000000, LENGTH = 256K
    RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
ENTRY(reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH
    .verbcore : { *libverbcore.a:*(.text* .rodata*) } > FLASH
    .text : { *(.text* .rodata*) } > FLASH
    /* The stack is lowest, so that an overflow faults. */
    .stack (NOLOAD) : { stack_bottom = .; . += 16K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_source = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; } > RAM
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
