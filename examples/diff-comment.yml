# Posts the verdicts of a pull request as a comment on it. Copy this file into your project's .github/workflows/.
# It trains nothing: run `dvc repro`, commit dvc.lock, and `dvc push` before you push the branch.
name: Verdicts
on: pull_request
permissions:
  contents: read
  pull-requests: write

jobs:
  diff:
    # A pull request from a fork gets neither the remote's credentials nor the right to comment.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        # Add DVC's plugin for your remote, such as dvc-s3.
        run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu
      - name: Compare and comment
        env: # add the credentials of your remote here
          BASE: ${{ github.event.pull_request.base.sha }}
          HEAD: ${{ github.event.pull_request.head.sha }}
          NUMBER: ${{ github.event.pull_request.number }}
          GH_TOKEN: ${{ github.token }}
        run: |
          start=$(git merge-base "$BASE" "$HEAD")
          steadfit diff "${start:0:10}" "${HEAD:0:10}" > diff.md
          gh pr comment "$NUMBER" --body-file diff.md --edit-last --create-if-none
