"""Machines and their prices."""
