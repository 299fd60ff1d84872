"""What to release or replace."""
