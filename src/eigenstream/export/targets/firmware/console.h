/* The host's standard input and output, by Arm's semihosting. */
#include <stddef.h>
#include <stdint.h>

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT = 0x18 };
enum { MODE_READ = 1, MODE_WRITE = 5, APPLICATION_EXIT = 0x20026 };

static uintptr_t semihost(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t open_console(uintptr_t mode)
{
    const uintptr_t request[] = {(uintptr_t)":tt", mode, 3};
    return semihost(SYS_OPEN, (uintptr_t)request);
}

/* Read or write a whole buffer, or stop if the host has gone. */
static void transfer(uintptr_t operation, uintptr_t stream, void *data, size_t size)
{
    for (size_t left = size; left > 0;) {
        const uintptr_t request[] = {stream, (uintptr_t)data + size - left, left};
        const size_t still_left = semihost(operation, (uintptr_t)request);
        if (still_left >= left) {
            semihost(SYS_EXIT, APPLICATION_EXIT);
        }
        left = still_left;
    }
}
