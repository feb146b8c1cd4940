"""`python src <stage>` runs the code in this folder, so a queued experiment runs the code it was queued with."""

import subprocess

from steadfit.program import program

# The first `make` has git pass over its results. Once a stage runs again they are the user's, so git must see them.
SHOW_RESULTS = "git ls-files dvc.lock reports | git update-index --no-assume-unchanged --stdin"

if __name__ == "__main__":
    subprocess.run(SHOW_RESULTS, shell=True, capture_output=True, check=False)
    program()
