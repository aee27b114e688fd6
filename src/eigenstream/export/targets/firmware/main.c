/* Firmware for Arm's MPS2 AN500 board (Cortex-M7): it learns from samples that the host sends by
 * semihosting. In a product, call tracker_update with your sensors' readings instead.
 *
 * The host sends one letter at a time, and numbers are little-endian float32:
 *   'U' and a sample: learn it, and answer with the status in one byte
 *   'B': answer with the basis
 *   'R' and one reading of each signal, for a link: answer with the packets that are due, each
 *        after its size in two bytes, and then a size of 0
 * At boot it sends one byte: 0 if the self-test passed. */
#include "console.h"
#include "tracker.h"
#include "tracker_self_test.h"

#ifdef TRACKER_PACKET_SIZE
/* In a product, the readings come from an ADC, and the packets go to a radio. */
static void read_and_send(tracker_state *state, uintptr_t input, uintptr_t output)
{
#ifdef TRACKER_WINDOW
    static float readings[TRACKER_N_SIGNALS];
    transfer(SYS_READ, input, readings, sizeof readings);
    tracker_push(state, readings);
#else
    static float readings[TRACKER_N_FEATURES];
    transfer(SYS_READ, input, readings, sizeof readings);
    tracker_update(state, readings);
#endif
    for (uint16_t size = 1; size > 0;) {
        static uint8_t packet[TRACKER_PACKET_SIZE];
        size = (uint16_t)tracker_packet(state, packet);
        transfer(SYS_WRITE, output, &size, sizeof size);
        transfer(SYS_WRITE, output, packet, size);
    }
}
#endif

int main(void)
{
    static tracker_state state;
    static float sample[TRACKER_N_FEATURES];
    static float rows[TRACKER_N_ROWS * TRACKER_N_FEATURES];
    const uintptr_t input = open_console(MODE_READ);
    const uintptr_t output = open_console(MODE_WRITE);

    int8_t status = (int8_t)tracker_self_test(&state);
    tracker_init(&state);
    transfer(SYS_WRITE, output, &status, sizeof status);

    for (;;) {
        char command = 0;
        transfer(SYS_READ, input, &command, sizeof command);
        if (command == 'U') {
            transfer(SYS_READ, input, sample, sizeof sample);
            status = (int8_t)tracker_update(&state, sample);
            transfer(SYS_WRITE, output, &status, sizeof status);
        } else if (command == 'B') {
            tracker_basis(&state, rows);
            transfer(SYS_WRITE, output, rows, sizeof rows);
#ifdef TRACKER_PACKET_SIZE
        } else if (command == 'R') {
            read_and_send(&state, input, output);
#endif
        }
    }
}
