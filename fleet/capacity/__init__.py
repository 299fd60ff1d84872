"""Headroom, schedules and utilisation rules."""
