/* From reset to main, on a Cortex-M with a floating-point unit. */
#include <stdint.h>
#include <string.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88u)
#define FULL_FPU_ACCESS (0xFu << 20)
#define AIRCR (*(volatile uint32_t *)0xE000ED0Cu)
#define REQUEST_RESET 0x05FA0004u

extern char stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];
int main(void);
void reset(void);

void reset(void)
{
    CPACR |= FULL_FPU_ACCESS;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    main();
}

static void fault(void)
{
    AIRCR = REQUEST_RESET;
    for (;;) {
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void); /* reset, NMI, hard fault */
} vectors = {stack_top, {reset, fault, fault}};
