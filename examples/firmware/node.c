/* A vibration node for Arm's MPS2 AN386 board (Cortex-M4F). It learns what is normal where it is
 * installed, raises an alarm, accepts a state at the press of a button, and outlasts a reboot.
 *
 * The host stands in for the hardware. It sends 'C' and a block of the ADC's counts, or 'B' for the
 * button, and keeps two files as the pages of flash. */
#include <string.h>

#include "console.h"
#include "node.h"

enum {
    BLOCK = 64,          /* readings that the ADC delivers at once */
    PATIENCE = 3,        /* alarming windows before anyone is told, so that a knock passes */
    ALL_CLEAR = 50,      /* normal windows that end an alarm */
    SAVE_EVERY = 1000000 /* windows: choose it by your flash's endurance */
};

static node_state state;
static uintptr_t console;

static void say(const char *text)
{
    transfer(SYS_WRITE, console, (void *)text, strlen(text));
}

/* Flash. Saves go to two pages in turn, so a power cut in the middle of one leaves the other. */

typedef struct {
    uint32_t words[NODE_SAVED_SIZE / 4];
    int32_t generation; /* programmed last; -1 when erased */
} page;

static page flash[2]; /* on a real chip, these take no RAM */
static int newest;

/* Copy a page from or to the host's file. */
static void mirror(int index, uintptr_t operation)
{
    enum { SYS_CLOSE = 0x02 };
    const char *name = index ? "page1.bin" : "page0.bin";
    const uintptr_t opening[] = {
        (uintptr_t)name, operation == SYS_READ ? MODE_READ : MODE_WRITE, strlen(name)};
    const uintptr_t request[] = {
        semihost(SYS_OPEN, (uintptr_t)opening), (uintptr_t)&flash[index], sizeof(page)};
    if (request[0] != (uintptr_t)-1) {
        semihost(operation, (uintptr_t)request);
        semihost(SYS_CLOSE, (uintptr_t)request);
    }
}

static void program_word(void *context, uint32_t word)
{
    uint32_t **next = context;
    *(*next)++ = word;
}

static void save(void)
{
    const int other = 1 - newest;
    uint32_t *next = flash[other].words;
    memset(&flash[other], 0xFF, sizeof(page));
    node_save_words(&state, program_word, &next);
    flash[other].generation = flash[newest].generation + 1;
    mirror(other, SYS_WRITE);
    newest = other;
}

static bool load(void)
{
    memset(flash, 0xFF, sizeof flash);
    mirror(0, SYS_READ);
    mirror(1, SYS_READ);
    newest = flash[1].generation > flash[0].generation;
    for (int tries = 0; tries < 2; ++tries, newest = 1 - newest) {
        if (node_load(&state, (const uint8_t *)flash[newest].words) == 0) {
            return true;
        }
    }
    return false;
}

/* The application. */

static int n_alarming; /* windows of this alarm, up to PATIENCE */

static void raise_alarm(void)
{
    float shares[NODE_N_FEATURES];
    int worst = 0;
    node_blame(&state, shares);
    for (int i = 0; i < NODE_N_FEATURES; ++i) {
        worst = shares[i] > shares[worst] ? i : worst;
    }
    const int band = worst % NODE_N_BANDS + 1;
    say("alarm in band ");
    say((char[]){(char)('0' + band / 10), (char)('0' + band % 10), '\n', '\0'} + (band < 10));
}

static void on_window(node_status status)
{
    static bool was_warming_up;
    static int32_t n_normal, unsaved;
    if (was_warming_up != (status == NODE_WARMING_UP)) {
        was_warming_up = !was_warming_up;
        say(was_warming_up ? "warming up\n" : "watching\n");
        unsaved = was_warming_up ? unsaved : SAVE_EVERY;
    }
    if (status == NODE_ALARM) {
        n_normal = 0;
        if (n_alarming < PATIENCE && ++n_alarming == PATIENCE) {
            raise_alarm();
        }
    } else if (n_alarming > 0 && ++n_normal == ALL_CLEAR) {
        if (n_alarming == PATIENCE) {
            say("all clear\n");
        }
        n_alarming = 0;
    }
    if (++unsaved > SAVE_EVERY) {
        save();
        unsaved = 0;
    }
}

static void on_button(void)
{
    if (node_accept(&state)) {
        save();
        n_alarming = 0;
        say("accepted\n");
    }
}

int main(void)
{
    const uintptr_t input = open_console(MODE_READ);
    console = open_console(MODE_WRITE);
    if (load()) {
        say("loaded what was learnt\n");
    } else {
        node_init(&state);
    }
    for (;;) {
        static int16_t counts[BLOCK][NODE_N_SIGNALS];
        char command = 0;
        transfer(SYS_READ, input, &command, sizeof command);
        if (command == 'B') {
            on_button();
            continue;
        }
        transfer(SYS_READ, input, counts, sizeof counts);
        for (int t = 0; t < BLOCK; ++t) {
            const node_status status = node_push_int16(&state, counts[t]);
            if (status != NODE_WAITING) {
                on_window(status);
            }
        }
    }
}
