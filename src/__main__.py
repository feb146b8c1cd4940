"""`python src <stage>` runs the code in this folder, so a queued experiment runs the code it was queued with."""

from steadfit.commands.cli import main

if __name__ == "__main__":
    main()
