# Builds the firmware around a library that was exported with the default name.
LIBRARY ?= library
FIRMWARE := $(dir $(lastword $(MAKEFILE_LIST)))../../src/eigenstream/export/targets/firmware

CC := arm-none-eabi-gcc
CFLAGS := -std=c99 -Wall -Wextra -Wdouble-promotion -Werror -Ofast -ffunction-sections \
	-mcpu=cortex-m7 -mfpu=fpv5-d16 -mfloat-abi=hard -mthumb -I$(LIBRARY)/src
LDFLAGS := -nostartfiles --specs=nano.specs -Wl,--gc-sections -T$(FIRMWARE)/an500.ld

firmware.elf: $(FIRMWARE)/main.c $(FIRMWARE)/startup.c $(LIBRARY)/src/tracker.c $(LIBRARY)/src/tracker_self_test.c
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -lm -o $@

# With no samples to read, the firmware sends its self-test's result and stops.
.PHONY: boot
boot: firmware.elf
	qemu-system-arm -M mps2-an500 -display none -monitor none -serial none -semihosting \
		-no-reboot -kernel $< < /dev/null | od -An -td1 | grep -qx ' *0'
	@echo "The self-test passed on the board."
