"""Which machine types would cut the bill: a quick estimate to search, and the simulator to verify."""
