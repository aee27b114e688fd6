# `boot` builds around a tracker's library that was exported with the default name.
LIBRARY ?= library
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
FIRMWARE := $(HERE)../../src/eigenstream/export/targets/firmware

CC := arm-none-eabi-gcc
CFLAGS := -std=c99 -Wall -Wextra -Wdouble-promotion -Werror -ffunction-sections -ffp-contract=fast \
	-mfloat-abi=hard -mthumb -I$(FIRMWARE)
LDFLAGS := -nostartfiles --specs=nano.specs -Wl,--gc-sections -T$(FIRMWARE)/an500.ld
QEMU := qemu-system-arm -display none -monitor none -serial none -semihosting -no-reboot

.PHONY: boot node

firmware.elf: $(FIRMWARE)/main.c $(FIRMWARE)/startup.c $(LIBRARY)/src/tracker.c $(LIBRARY)/src/tracker_self_test.c
	$(CC) $(CFLAGS) -Ofast -mcpu=cortex-m7 -mfpu=fpv5-d16 -I$(LIBRARY)/src $(LDFLAGS) $^ -lm -o $@

# With no samples to read, the firmware sends its self-test's result and stops.
boot: firmware.elf
	$(QEMU) -M mps2-an500 -kernel $< < /dev/null | od -An -td1 | grep -qx ' *0'
	@echo "The self-test passed on the board."

monitor/src/node.c:
	eigenstream export --method monitor --window 256 --bands 16 --set max_regimes=1 \
		--set adapt=false --gain 3.0517578e-5 --name node --to monitor >&2

node.elf: $(HERE)node.c $(FIRMWARE)/startup.c monitor/src/node.c
	$(CC) $(CFLAGS) -Os -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -Imonitor/src $(LDFLAGS) $^ -lm -o $@

# Each run is one boot, which lasts until standard input ends.
node: node.elf
	$(QEMU) -M mps2-an386 -kernel $<
