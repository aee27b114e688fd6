"""Where an exported library runs: on the host, in an emulator, or on a board in QEMU."""
