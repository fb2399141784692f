"""`python -m endonym`."""

from endonym.cli import main

main()
