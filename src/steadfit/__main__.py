"""`python -m steadfit`, for where the environment's commands are not on PATH."""

from steadfit.program import program

if __name__ == "__main__":
    program()
