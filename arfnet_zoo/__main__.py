"""`python -m arfnet_zoo`."""

from arfnet_zoo.cli import main

main()
