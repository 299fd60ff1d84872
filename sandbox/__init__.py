"""Stand-ins for trying Spillway without a cloud: an emulator, a simulator and a demo."""
