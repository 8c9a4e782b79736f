"""`python -m compress`, which is how `accelerate launch` starts it."""

from compress.cli.main import main

main()
