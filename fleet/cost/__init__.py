"""The only valuation of nodes, spare room and moves."""
