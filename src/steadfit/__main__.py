"""`python -m steadfit`, for where the environment's commands are not on PATH."""

from steadfit.commands.cli import main

if __name__ == "__main__":
    main()
