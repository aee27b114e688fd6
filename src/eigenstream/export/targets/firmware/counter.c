/* Firmware for Arm's MPS3 AN547 board (Cortex-M55): it lets the host write and read memory, and
 * time a call. Under QEMU's -icount every instruction takes the same time, so that counts them. */
#include "console.h"

#define TICKS 0x59302018u /* the board's free-running counter */

typedef struct {
    uint32_t operation; /* SYS_READ or SYS_WRITE to fill or send memory, or 0 to call a function */
    uint32_t address;
    uint32_t size;     /* or the top of the function's stack */
    uint32_t words[4]; /* its arguments; afterwards r0, r1, s0 and the ticks that passed */
} request;

static void call(request *asked)
{
    __asm__ volatile(
            "mov r4, sp; mov sp, %2; ldm %0, {r0-r3};"
            "ldr r5, [%3]; blx %1; ldr r3, [%3];"
            "mov sp, r4; vmov r2, s0; sub r3, r5; stm %0, {r0-r3}"
            :
            : "r"(asked->words), "r"(asked->address), "r"(asked->size), "r"(TICKS)
            : "r0", "r1", "r2", "r3", "r4", "r5", "r12", "lr", "cc", "memory");
}

int main(void)
{
    const uintptr_t input = open_console(MODE_READ);
    const uintptr_t output = open_console(MODE_WRITE);
    for (;;) {
        static request asked;
        transfer(SYS_READ, input, &asked, sizeof asked);
        if (asked.operation) {
            const uintptr_t stream = asked.operation == SYS_READ ? input : output;
            transfer(asked.operation, stream, (void *)asked.address, asked.size);
        } else {
            call(&asked);
            transfer(SYS_WRITE, output, asked.words, sizeof asked.words);
        }
    }
}
