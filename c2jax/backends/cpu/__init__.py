"""Ways to arrange a segment's work that suit a CPU's caches and cores. No other device gets them."""
