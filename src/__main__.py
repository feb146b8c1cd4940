"""`python src <stage>` runs the code in this folder, so a queued DVC experiment runs the code that it was queued with."""

from steadfit.cli import main

if __name__ == "__main__":
    main()
