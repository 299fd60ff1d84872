"""What `spillway report` compares: the days since Spillway went live, and the days before."""
