"""`python -m c2jax` is the `c2jax` command."""

from c2jax.cli import main

if __name__ == "__main__":
    main()
